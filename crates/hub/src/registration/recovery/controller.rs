use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::ClusterRoleBinding,
};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    cluster::ManagedCluster,
    credentials::{RECOVERY_ANNOTATION, RECOVERY_NAME},
};
use towline_control::{
    Cache, Controller, Failure, Key, Next, ObjectRef, Objects, Outcome, Scope, Step, Watches,
    install::FIELD_MANAGER, json, rbac,
};

use super::plan::{self, Action};
use crate::{
    rbac_applier::RbacApplier,
    registration::{holder::HolderCache, roles},
};

/// On the account and its binding. Its value is the cluster's name.
const RECOVERY_LABEL: &str = "towline.dev/recovery-for";

pub(crate) struct RecoveryController<'a> {
    clusters: &'a Cache<ManagedCluster>,
    holders: &'a HolderCache,
    accounts: Cache<Account>,
    bindings: RbacApplier<'a, ClusterRoleBinding>,
    secrets: Objects,
}

#[derive(PartialEq)]
struct Account {
    uid: Box<str>,
    issued_to: Box<str>,
}

impl Controller for RecoveryController<'_> {
    /// A cluster's name. Its ManagedCluster may be gone.
    type Key = String;
    const NAME: &'static str = "recovery tokens";

    fn watches(&self) -> Watches<String> {
        Watches::new()
            .map(self.clusters, |key, _| [key.name.clone()])
            .map(&self.holders.stored, |_, holder| holder.cluster())
            .map(&self.accounts, |key, _| [key.namespace.clone()])
            .map(&self.bindings.cache, |_, binding| {
                binding.label(RECOVERY_LABEL).map(str::to_owned)
            })
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let cluster = self.clusters.get(&Key::global(name));
        let holder = self.holders.get(name);
        let account = self.accounts.get(&account_key(name));
        let issued_to = account.as_ref().map(|account| &*account.issued_to);
        match (plan::action(cluster.as_deref(), &holder, issued_to), &cluster) {
            (Action::Provide, Some(cluster)) => self.provide(cluster, &holder.user).await?,
            (Action::Revoke, _) => {
                self.bindings.delete(&binding_key(name)).await?;
                if let Some(account) = account {
                    self.revoke(name, &account).await?;
                }
            }
            _ => self.bindings.delete(&binding_key(name)).await?,
        }
        Ok(Next::Idle)
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.clusters.object_ref(&Key::global(name)))
    }
}

impl<'a> RecoveryController<'a> {
    pub(crate) fn new(
        client: &Client,
        clusters: &'a Cache<ManagedCluster>,
        holders: &'a HolderCache,
        extra_labels: &'a BTreeMap<String, String>,
    ) -> Self {
        let read = |account: Value| {
            let issued_to =
                json::annotation(&account, RECOVERY_ANNOTATION).unwrap_or_default().into();
            Some(Account { uid: json::metadata(&account, "uid").into(), issued_to })
        };
        let scope = Scope::labels(RECOVERY_LABEL).metadata_only();
        Self {
            accounts: Cache::start(Objects::of::<ServiceAccount>(client), scope, read),
            bindings: RbacApplier::new(client, RECOVERY_LABEL, extra_labels),
            secrets: Objects::of::<Secret>(client),
            clusters,
            holders,
        }
    }

    /// The token is of the kind that lives in a Secret, since some hubs cap any other at a day.
    async fn provide(&self, cluster: &ManagedCluster, user: &str) -> Result<(), Failure> {
        let step = "make its recovery token";
        let name = cluster.name_any();
        let key = account_key(&name);
        let labels = BTreeMap::from([(RECOVERY_LABEL.to_owned(), name.clone())]);
        let mut metadata = json!(key.metadata());
        metadata["labels"] = json!(labels);

        if self.accounts.get(&key).is_none() {
            metadata["annotations"] = json!({ RECOVERY_ANNOTATION: user });
            let account =
                json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata });
            self.accounts.absorb(self.accounts.objects().create(&account).await.step(step)?);
        }
        let Some(account) = self.accounts.get(&key) else { return Ok(()) };

        let mut binding = rbac::cluster_binding(
            &binding_key(&name).name,
            roles::RECOVERY_ROLE,
            rbac::account(&key),
        );
        binding.metadata.labels = Some(labels);
        self.bindings.apply(binding).await?;

        if cluster.annotations().get(RECOVERY_ANNOTATION).is_some_and(|uid| *uid == *account.uid) {
            return Ok(());
        }
        metadata["annotations"] = json!({
            "kubernetes.io/service-account.name": RECOVERY_NAME,
            "kubernetes.io/service-account.uid": account.uid,
        });
        let type_ = "kubernetes.io/service-account-token";
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_ });
        // A former account's Secret would keep its token under the new account's UID.
        self.secrets.delete(&key, Value::Null).await.step(step)?;
        self.secrets.apply(&secret, FIELD_MANAGER, true).await.step(step)?;
        let patch = json!({ "metadata": { "uid": cluster.uid(), "annotations": { RECOVERY_ANNOTATION: account.uid } } });
        self.clusters
            .absorb(self.clusters.objects().merge(&Key::global(&name), &patch).await.step(step)?);
        Ok(())
    }

    async fn revoke(&self, cluster: &str, account: &Account) -> Result<(), Failure> {
        let step = "revoke its recovery token";
        let key = account_key(cluster);
        self.secrets.delete(&key, Value::Null).await.step(step)?;
        self.accounts.objects().delete(&key, json!({ "uid": account.uid })).await.step(step)?;
        Ok(())
    }
}

fn account_key(cluster: &str) -> Key {
    Key::new(cluster, RECOVERY_NAME)
}

fn binding_key(cluster: &str) -> Key {
    Key::global(&format!("{}:{cluster}", roles::RECOVERY_ROLE))
}
