//! Holds a work to the rights of the service account that it names.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::{
    authorization::v1::SubjectAccessReview,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use kube::Client;
use serde_json::json;
use tokio::sync::Notify;
use towline_api::{
    names::service_account_user,
    work::{Executor, ResourceIdentifier},
};
use towline_connect::RequestError;
use towline_control::{Cache, Key, Objects, Scope, json};

use crate::target::Target;

/// Lets a burst of changes pass, and the server's authorizer catch up with them.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Denied {
    #[error("spec.executor names no service account")]
    NoAccount,
    #[error("cannot check the executor's rights: {0}")]
    CannotCheck(RequestError),
    #[error("the executor {user} may not {verb} {resource} {object}")]
    Verb { user: String, verb: &'static str, resource: String, object: Key },
    #[error("a work with an executor may not use ignoreFields on RBAC objects")]
    IgnoreFieldsOnRbac,
    #[error("the executor {user} may not grant these rights: {cause}")]
    Escalation { user: String, cause: RequestError },
}

/// An executor, as the cluster's authorizer knows it.
struct User {
    name: String,
    groups: [String; 3],
}

impl User {
    fn of(executor: &Executor) -> Result<Self, Denied> {
        let account =
            executor.subject.as_ref().and_then(|subject| subject.service_account.as_ref());
        let account = account.ok_or(Denied::NoAccount)?;
        Ok(Self {
            name: service_account_user(&account.namespace, &account.name),
            groups: [
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{}", account.namespace),
                "system:authenticated".into(),
            ],
        })
    }
}

pub(crate) struct ExecutorRights {
    client: Client,
    /// The versions of all roles and bindings, watched once some work has an executor.
    rules: OnceLock<[Cache<String>; 4]>,
    rbac_changed: Arc<Notify>,
    epoch: AtomicU64,
}

impl ExecutorRights {
    pub(crate) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            rules: OnceLock::new(),
            rbac_changed: Arc::default(),
            epoch: AtomicU64::new(0),
        }
    }

    /// Counts the changes to RBAC. A check holds until it moves.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub(crate) async fn changed(&self) {
        self.rbac_changed.notified().await;
        tokio::time::sleep(SETTLE).await;
        self.epoch.fetch_add(1, Relaxed);
    }

    pub(crate) async fn check(
        &self,
        executor: &Executor,
        target: &Target<'_>,
    ) -> Result<(), Denied> {
        self.watch_rules();
        let user = User::of(executor)?;
        let verbs: &[&str] = if target.is_read_only() {
            &["get"]
        } else if target.options.orphan {
            &["get", "create", "update", "patch"]
        } else {
            &["get", "create", "update", "patch", "delete"]
        };
        let meta = &target.meta;
        for verb in verbs {
            if !self.allows(&user, verb, &target.id()).await? {
                let resource = meta.resource.clone();
                return Err(Denied::Verb { user: user.name, verb, resource, object: target.key() });
            }
        }
        if meta.group != "rbac.authorization.k8s.io" || target.is_read_only() {
            return Ok(());
        }
        // The write would take the ignored fields from the cluster, and the check below cannot see them.
        let server_side = target.options.strategy.server_side_apply.as_ref();
        if server_side.is_some_and(|config| !config.ignore_fields.is_empty()) {
            return Err(Denied::IgnoreFieldsOnRbac);
        }
        // Only the server can tell whether a role grants more than its author has.
        let mut object = target.manifest();
        let metadata = json::map_at(&mut object, &["metadata"]);
        metadata.retain(|field, _| ["name", "labels", "annotations"].contains(&&**field));
        metadata.insert("namespace".into(), meta.namespace.as_str().into());
        let objects = Objects::new(&self.client, &meta.group, &meta.version, &meta.resource);
        match objects.dry_run_create_as(&object, &user.name).await {
            Err(cause) if !cause.is_conflict() => {
                Err(Denied::Escalation { user: user.name, cause })
            }
            _ => Ok(()),
        }
    }

    /// Whether a work with this executor could write the object, and so may inherit it.
    pub(crate) async fn may_write(
        &self,
        executor: &Executor,
        object: &ResourceIdentifier,
    ) -> Result<bool, Denied> {
        let Ok(user) = User::of(executor) else { return Ok(false) };
        self.allows(&user, "patch", object).await
    }

    async fn allows(
        &self,
        user: &User,
        verb: &str,
        object: &ResourceIdentifier,
    ) -> Result<bool, Denied> {
        let review = json!({ "spec": { "user": user.name, "groups": user.groups, "resourceAttributes": {
            "verb": verb, "group": object.group, "resource": object.resource,
            "namespace": object.namespace, "name": object.name,
        }}});
        let answer = Objects::of::<SubjectAccessReview>(&self.client).create(&review).await;
        Ok(answer.map_err(Denied::CannotCheck)?["status"]["allowed"] == true)
    }

    fn watch_rules(&self) {
        let client = &self.client;
        self.rules.get_or_init(|| {
            let kinds = [
                Objects::of::<Role>,
                Objects::of::<RoleBinding>,
                Objects::of::<ClusterRole>,
                Objects::of::<ClusterRoleBinding>,
            ];
            kinds.map(|objects| {
                let version = |rule| Some(json::metadata(&rule, "resourceVersion").to_owned());
                let cache =
                    Cache::start(objects(client), Scope::default().metadata_only(), version);
                let rbac_changed = self.rbac_changed.clone();
                cache.on_change(move |_, _, _| rbac_changed.notify_one());
                cache
            })
        });
    }
}
