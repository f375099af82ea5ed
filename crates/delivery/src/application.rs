//! Turns a work that holds an [`Application`] into one with the application's manifests. Whatever is
//! missing or damaged stops the whole work, since the manifests that are left would prune the rest.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tokio::time::Instant;
use towline_api::{
    Condition,
    application::{Application, StandIn},
    replica_set::REPLICA_SET_LABEL,
    team,
    work::{Manifest, ManifestWork},
};
use towline_application::{
    download::{DownloadError, Downloads},
    render::{self, RenderError, SecretData},
};
use towline_connect::RequestError;
use towline_control::{Backoff, Key, Next, Objects, json};

use crate::{context::Context, status, work_id::SpecVersion};

/// The hub grants the right to read just after it writes the work. That is not worth a status.
const QUIET_WAIT: Duration = Duration::from_secs(3);
/// A hub that is busy or restarting takes longer to grant it.
const WAIT_FOR_RIGHTS: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(20);

/// What is remembered of one application.
#[derive(Default)]
pub(crate) struct ApplicationState {
    downloads: Downloads,
    secrets: SecretData,
    secrets_version: String,
    rendered: Option<(SpecVersion, Vec<Manifest>)>,
    failed: Option<FailedRead>,
    /// Its manifests come in Bundles, and not within the work.
    pub(crate) is_bundled: bool,
    /// What the work has on the hub in place of the rendered manifests.
    pub(crate) stand_in: Vec<Manifest>,
    pub(crate) status_written_at: Option<Instant>,
}

struct FailedRead {
    spec: SpecVersion,
    cause: Cause,
    since: Instant,
    retry_at: Instant,
    backoff: Backoff,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the work's Application cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error(transparent)]
    Download(#[from] DownloadError),
    #[error("Secret {0} does not exist on the hub")]
    SecretMissing(Key),
    #[error("cannot read Secret {0} on the hub: {1}")]
    SecretUnreadable(Key, RequestError),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error("a team's work may not take its content from namespace {0}")]
    OtherNamespace(String),
    #[error("the application has no object for this cluster")]
    Empty,
}

pub(crate) struct Unavailable {
    pub(crate) condition: Condition,
    pub(crate) is_worth_reporting: bool,
    pub(crate) next: Next,
}

pub(crate) fn is_application(work: &ManifestWork) -> bool {
    matches!(&work.spec.workload.manifests[..], [only] if Application::is(only))
}

/// The agent may read the Secrets of every application that it has, and a team must not borrow that.
fn may_read_from(work: &ManifestWork, namespace: &str) -> bool {
    let rollout = work.labels().get(REPLICA_SET_LABEL).and_then(|label| label.split_once('.'));
    !work.spec.executor.as_ref().is_some_and(team::is_of_a_team)
        || rollout.is_some_and(|(own, _)| own == namespace)
}

/// They are then two forms of one application, or parts of it.
pub(crate) fn are_of_one_rollout(one: &ManifestWork, other: &ManifestWork) -> bool {
    let rollout = one.labels().get(REPLICA_SET_LABEL);
    rollout.is_some() && rollout == other.labels().get(REPLICA_SET_LABEL)
}

impl ApplicationState {
    pub(crate) fn from_saved(
        work: &ManifestWork,
        rendered: Vec<Manifest>,
        is_bundled: bool,
    ) -> Self {
        Self { rendered: Some((SpecVersion::of(work), rendered)), is_bundled, ..Self::default() }
    }

    /// The result has the work's own metadata and status, so it can stand for it in writes.
    pub(crate) async fn expand(
        &mut self,
        context: &Context,
        work: &ManifestWork,
    ) -> Result<Arc<ManifestWork>, Unavailable> {
        let spec = SpecVersion::of(work);
        let manifests = match self.rendered.take().filter(|(version, _)| *version == spec) {
            Some((_, manifests)) => manifests,
            None => self.read_unless_backing_off(context, work).await?,
        };
        self.stand_in.clone_from(&work.spec.workload.manifests);
        let mut expanded = work.clone();
        expanded.spec.workload.manifests.clone_from(&manifests);
        self.rendered = Some((spec, manifests));
        Ok(Arc::new(expanded))
    }

    async fn read_unless_backing_off(
        &mut self,
        context: &Context,
        work: &ManifestWork,
    ) -> Result<Vec<Manifest>, Unavailable> {
        let spec = SpecVersion::of(work);
        let earlier = match self.failed.take().filter(|failed| failed.spec == spec) {
            Some(failed) if failed.cause.needs_new_spec() || Instant::now() < failed.retry_at => {
                return Err(self.failed.insert(failed).unavailable());
            }
            earlier => earlier,
        };
        let cause = match self.read(context, work).await {
            Ok(manifests) => {
                let key = Key::of(work);
                // The work may have changed during the download.
                if context.works.get(&key).is_some_and(|latest| SpecVersion::of(&latest) == spec) {
                    context.works_by_object.set_expanded(&key.name, &manifests);
                }
                return Ok(manifests);
            }
            Err(cause) => cause,
        };
        let (since, mut backoff) = match earlier {
            Some(earlier) => (earlier.since, earlier.backoff),
            None => (Instant::now(), Backoff::up_to(LONGEST_RETRY)),
        };
        let retry_at = Instant::now() + backoff.next_wait();
        Err(self.failed.insert(FailedRead { spec, cause, since, retry_at, backoff }).unavailable())
    }

    async fn read(
        &mut self,
        context: &Context,
        work: &ManifestWork,
    ) -> Result<Vec<Manifest>, Cause> {
        let application = Application::of(&work.spec).ok_or(Cause::Empty)??;
        if !may_read_from(work, &application.namespace) {
            return Err(Cause::OtherNamespace(application.namespace));
        }
        self.is_bundled = !application.bundle.is_empty();
        let content = if self.is_bundled {
            self.downloads
                .manifests(&context.hub, &Key::new(&application.namespace, &application.bundle))
                .await?
        } else {
            application.manifests.clone()
        };
        self.read_secrets(context, &application).await?;
        let manifests =
            render::render(&application, &context.cluster_name, &content, Some(&self.secrets))?;
        if manifests.is_empty() { Err(Cause::Empty) } else { Ok(manifests) }
    }

    async fn read_secrets(
        &mut self,
        context: &Context,
        application: &Application,
    ) -> Result<(), Cause> {
        if self.secrets_version != application.secrets_version {
            self.secrets.clear();
            self.secrets_version.clone_from(&application.secrets_version);
        }
        for name in &application.secrets {
            if self.secrets.contains_key(name) {
                continue;
            }
            let key = Key::new(&application.namespace, name);
            let mut secret = match Objects::of::<Secret>(&context.hub).get(&key).await {
                Ok(Some(secret)) => secret,
                Ok(None) => return Err(Cause::SecretMissing(key)),
                Err(error) => return Err(Cause::SecretUnreadable(key, error)),
            };
            self.secrets.insert(name.clone(), std::mem::take(json::map_at(&mut secret, &["data"])));
        }
        Ok(())
    }
}

impl FailedRead {
    fn unavailable(&self) -> Unavailable {
        let (is_lasting, is_worth_reporting) = match &self.cause {
            Cause::Download(DownloadError::Request(_, error))
            | Cause::SecretUnreadable(_, error) => {
                let is_refused = matches!(error.code(), Some(403 | 404));
                (
                    is_refused && self.since.elapsed() > WAIT_FOR_RIGHTS,
                    self.since.elapsed() > QUIET_WAIT,
                )
            }
            _ => (true, true),
        };
        let wait = self.retry_at.saturating_duration_since(Instant::now());
        Unavailable {
            condition: status::content_unavailable(&self.cause.to_string(), is_lasting),
            is_worth_reporting,
            next: if self.cause.needs_new_spec() { Next::Idle } else { Next::After(wait) },
        }
    }
}

impl Cause {
    /// Content is named by its digest, so reading it again would give the same.
    fn needs_new_spec(&self) -> bool {
        matches!(
            self,
            Self::Unreadable(_)
                | Self::Download(DownloadError::Content(_))
                | Self::Render(_)
                | Self::OtherNamespace(_)
                | Self::Empty
        )
    }
}
