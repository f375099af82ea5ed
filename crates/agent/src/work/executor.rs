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
use towline_api::work::Executor;
use towline_control::{Cache, Objects, Scope, json};

use super::target::Target;

/// Lets a burst of changes pass, and the server's authorizer catch up with them.
const SETTLE: Duration = Duration::from_millis(500);

pub(super) struct Rights {
    client: Client,
    /// The versions of all roles and bindings, watched once some work has an executor.
    rules: OnceLock<[Cache<String>; 4]>,
    stirred: Arc<Notify>,
    epoch: AtomicU64,
}

impl Rights {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            rules: OnceLock::new(),
            stirred: Arc::default(),
            epoch: AtomicU64::new(0),
        }
    }

    /// Counts the changes to RBAC. A check holds until it moves.
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub(super) async fn changed(&self) {
        self.stirred.notified().await;
        tokio::time::sleep(SETTLE).await;
        self.epoch.fetch_add(1, Relaxed);
    }

    /// Fails with what the account may not do.
    pub(super) async fn check(
        &self,
        executor: &Executor,
        target: &Target<'_>,
    ) -> Result<(), String> {
        self.watch_rules();
        let account =
            executor.subject.as_ref().and_then(|subject| subject.service_account.as_ref());
        let account = account.ok_or("spec.executor names no service account")?;
        let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        let groups = [
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{}", account.namespace),
            "system:authenticated",
        ];
        let verbs: &[&str] = match (target.is_read_only(), target.options.orphan) {
            (true, _) => &["get"],
            (_, true) => &["get", "create", "update", "patch"],
            (_, false) => &["get", "create", "update", "patch", "delete"],
        };
        let meta = &target.meta;
        for verb in verbs {
            let review = json!({ "spec": { "user": user, "groups": groups, "resourceAttributes": {
                "verb": verb, "group": meta.group, "version": meta.version,
                "resource": meta.resource, "namespace": meta.namespace, "name": meta.name,
            }}});
            let answer = Objects::of::<SubjectAccessReview>(&self.client).create(&review).await;
            if answer.map_err(|error| format!("cannot check the executor's rights: {error}"))?["status"]
                ["allowed"]
                != true
            {
                return Err(format!(
                    "the executor {user} may not {verb} {} {}",
                    meta.resource,
                    target.key()
                ));
            }
        }
        if meta.group != "rbac.authorization.k8s.io" || target.is_read_only() {
            return Ok(());
        }
        // The write would take the ignored fields from the cluster, and the check below cannot see them.
        if target
            .options
            .strategy
            .server_side_apply
            .as_ref()
            .is_some_and(|config| !config.ignore_fields.is_empty())
        {
            return Err("a work with an executor may not use ignoreFields on RBAC objects".into());
        }
        // Only the server can tell whether a role grants more than its author has.
        let mut object = target.manifest.clone();
        let metadata = json::map_at(&mut object, &["metadata"]);
        metadata.retain(|field, _| ["name", "labels", "annotations"].contains(&&**field));
        metadata.insert("namespace".into(), meta.namespace.as_str().into());
        let objects = Objects::new(&self.client, &meta.group, &meta.version, &meta.resource);
        match objects.rehearse_create_as(&object, &user).await {
            Err(error) if !error.is_conflict() => {
                Err(format!("the executor {user} may not grant these rights: {error}"))
            }
            _ => Ok(()),
        }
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
                let (cache, stirred) = (
                    Cache::start(objects(client), Scope::default().metadata_only(), version),
                    self.stirred.clone(),
                );
                cache.on_change(move |_, _, _| stirred.notify_one());
                cache
            })
        });
    }
}
