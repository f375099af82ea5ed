//! Follows a rollout by its status, which is all that its author may be able to read.

use std::{sync::Arc, time::Duration};

use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    Condition,
    application::Progress,
    names::is_dns_label,
    replica_set::{CAUSES, ManifestWorkReplicaSet, Phase, ROLLOUT},
};
use towline_application::settings;
use towline_control::{Cache, Key, Scope};
use towline_inspect::member::{hint, probe};

use crate::output::printable;

/// The exit code of a `--wait` that has run out of time.
pub(crate) const TIMED_OUT: u8 = 3;
pub(super) const UNSEEN: &str = "Waiting for the hub to see the change.";
/// A hint is not worth a longer wait.
const PROBE_WITHIN: Duration = Duration::from_secs(4);

/// Nothing if the time runs out.
pub(crate) async fn within<T>(timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(timeout, work).await.ok()
}

pub(crate) struct Follower {
    client: Client,
    cache: Cache<ManifestWorkReplicaSet>,
    pub(crate) rollout: Arc<ManifestWorkReplicaSet>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub(crate) enum Ending {
    RolledOut,
    NoCluster,
    Stopped,
    Incomplete,
    Invalid,
    Deleted,
    /// It has another template now.
    Superseded,
    TimedOut,
}

impl Follower {
    pub(crate) fn new(client: &Client, rollout: ManifestWorkReplicaSet) -> Self {
        Self {
            client: client.clone(),
            cache: Cache::of(client, Scope::named(&Key::of(&rollout))),
            rollout: rollout.into(),
        }
    }

    pub(crate) fn key(&self) -> Key {
        Key::of(&*self.rollout)
    }

    /// Waits until the rollout's progress changes. Returns false if it has been deleted instead.
    pub(crate) async fn next(&mut self) -> bool {
        let last = self.rollout.clone();
        let changed = self
            .cache
            .until(&self.key(), |current| {
                let is_same = |current: &Arc<ManifestWorkReplicaSet>| {
                    current.uid() == last.uid() && current.metadata.deletion_timestamp.is_none()
                };
                let Some(current) = current.filter(is_same) else { return Some(None) };
                (progress(&current) != progress(&last)).then_some(Some(current))
            })
            .await;
        changed.map(|rollout| self.rollout = rollout).is_some()
    }

    pub(crate) fn progress(&self) -> Option<&Condition> {
        progress(&self.rollout)
    }

    pub(crate) fn describe(&self) -> String {
        match self.progress() {
            Some(condition) => format!("{}. {}", condition.reason, printable(&condition.message)),
            None => UNSEEN.into(),
        }
    }

    /// What to run for the logs of a pod that fails, if this user can reach its cluster.
    pub(crate) async fn logs_hint(&self) -> Option<String> {
        let causes = &self.rollout.current_condition(CAUSES)?.message;
        for cluster in
            hint::clusters_with_failed_pod(causes.lines()).filter(|name| is_dns_label(name))
        {
            if let Some(Ok(())) = within(PROBE_WITHIN, probe(&self.client, cluster)).await {
                return Some(format!(
                    "For its logs, run: {}",
                    hint::logs_of_rollout(&self.key(), cluster)
                ));
            }
        }
        None
    }

    /// `ending` is unset for a rollout that is still under way.
    pub(crate) fn to_json(&self, ending: Option<Ending>) -> Value {
        // An earlier status would be about another revision.
        let status = self.progress().and(self.rollout.status.as_ref());
        let progress = status.and_then(Progress::of).unwrap_or_default();
        let causes = status.and_then(|status| status.conditions.get(CAUSES));
        json!({
            "result": ending,
            "phase": status.and_then(|status| status.phase()),
            "summary": status.map(|status| status.summary),
            "revision": status.map(|_| progress.revision).filter(|number| *number > 0),
            "clusters": progress.clusters,
            "groups": progress.groups,
            "causes": Vec::from_iter(causes.iter().flat_map(|causes| causes.message.lines())),
        })
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        self.progress()?;
        let status = self.rollout.status.as_ref()?;
        match status.phase()? {
            Phase::Complete if status.summary.desired_total > 0 => Some(Ending::RolledOut),
            Phase::Complete => Some(Ending::NoCluster),
            Phase::Stopped => Some(Ending::Stopped),
            Phase::Incomplete => Some(Ending::Incomplete),
            Phase::Invalid => Some(Ending::Invalid),
            Phase::Progressing | Phase::Paused | Phase::Waiting => None,
        }
    }
}

/// The rollout's condition, if the hub has written it for the present spec and settings.
fn progress(rollout: &ManifestWorkReplicaSet) -> Option<&Condition> {
    rollout.current_condition(ROLLOUT).filter(|_| settings::are_observed(rollout))
}

impl Ending {
    pub(crate) fn describe(self, Key { namespace, name }: &Key) -> String {
        match self {
            Self::RolledOut => format!("{name} is rolled out."),
            Self::NoCluster => format!("{name} is on no cluster, since its Placements select none"),
            Self::Stopped => format!(
                "the rollout of {name} has stopped. For the templates that `undo` can return to, run: towline rollout history {name} -n {namespace}"
            ),
            Self::Incomplete => {
                format!(
                    "the rollout of {name} has ended with clusters that failed, are offline or are paused"
                )
            }
            Self::Invalid => format!("{name} cannot be rolled out as it is"),
            Self::Deleted => format!("{name} has been deleted"),
            Self::Superseded => format!("someone else has given {name} another revision"),
            Self::TimedOut => format!(
                "timed out. The rollout goes on; to follow it, run: towline rollout status {name} -n {namespace}"
            ),
        }
    }
}
