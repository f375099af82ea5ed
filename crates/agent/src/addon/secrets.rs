//! The Secrets on this cluster that hold the add-ons' credentials.

use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use towline_api::addon::CLUSTER_LABEL;
use towline_control::{Cache, Failure, Key, Scope, Step};

use super::{
    plan::Credential,
    restarts::{self, CHANGED_ANNOTATION},
};
use crate::secret::{self, SecretContents, SecretPatch};

const ADDON_ANNOTATION: &str = "towline.dev/addon";
/// Who issued the credential. It is useless at another hub, or for another service account.
pub(super) const ISSUER_ANNOTATION: &str = "towline.dev/issued-by";
pub(super) const RENEW_AT_ANNOTATION: &str = "towline.dev/renew-at";

#[derive(Clone)]
pub(super) struct CredentialSecrets<'a> {
    client: &'a Client,
    cluster: &'a str,
    pub(super) cache: Cache<SecretContents>,
}

/// The name of the add-on that a Secret belongs to.
pub(super) fn addon_of(secret: &SecretContents) -> Option<&str> {
    secret.annotations.get(ADDON_ANNOTATION).map(String::as_str)
}

impl<'a> CredentialSecrets<'a> {
    /// With no namespace, those of all. The label finds a Secret even if its add-on goes while the
    /// agent is down.
    pub(super) fn watch(client: &'a Client, cluster: &'a str, namespace: &str) -> Self {
        let labels = format!("{CLUSTER_LABEL}={cluster}");
        let scope = Scope { labels, ..Scope::namespace(namespace) };
        Self { client, cluster, cache: secret::watch(client, scope) }
    }

    /// The contents are empty if the Secret is missing.
    pub(super) async fn read(&self, key: &Key) -> Result<SecretContents, Failure> {
        if let Some(contents) = self.cache.get(key) {
            return Ok((*contents).clone());
        }
        // A Secret that OCM's agent wrote lacks our label, so the cache doesn't have it.
        let live = self.cache.objects().get(key).await.step(format_args!("read Secret {key}"))?;
        Ok(live.and_then(SecretContents::read).unwrap_or_default())
    }

    /// Writes `data`, and what is needed to find and renew the credential later.
    pub(super) async fn write(
        &self,
        credential: &Credential,
        issuer: &str,
        renew_at: Option<Timestamp>,
        mut data: Vec<(&'static str, Option<Vec<u8>>)>,
    ) -> Result<(), Failure> {
        data.push(("cluster-name", Some(self.cluster.into())));
        let mut patch = SecretPatch {
            data,
            labels: vec![(CLUSTER_LABEL, self.cluster.to_owned())],
            annotations: vec![
                (ADDON_ANNOTATION, Some(credential.addon.clone())),
                (ISSUER_ANNOTATION, Some(issuer.to_owned())),
                (RENEW_AT_ANNOTATION, renew_at.map(|time| time.to_string())),
            ],
        };
        // The mark is written with the kubeconfig, so that a kill cannot lose the restart.
        let stored = self.read(&credential.secret).await?.data;
        if restarts::is_needed(&stored, &patch.data_after(&stored)) {
            patch.annotations.push((CHANGED_ANNOTATION, Some(Timestamp::now().to_string())));
        }
        patch.write(&self.cache, &credential.secret).await
    }

    /// The change of the Secret's kubeconfig for which its pods have yet to be restarted.
    pub(super) fn pending_restart(&self, key: &Key) -> Option<String> {
        self.cache.get(key)?.annotations.get(CHANGED_ANNOTATION).cloned()
    }

    pub(super) async fn restart_pods(&self, key: &Key, change: &str) -> Result<(), Failure> {
        restarts::restart(self.client, key, change).await?;
        let done =
            SecretPatch { annotations: vec![(CHANGED_ANNOTATION, None)], ..SecretPatch::default() };
        done.write(&self.cache, key).await
    }

    pub(super) async fn delete_all_but(&self, addon: &str, keep: &[Key]) -> Result<(), Failure> {
        for (key, contents) in self.cache.all() {
            if addon_of(&contents) == Some(addon) && !keep.contains(&key) {
                let deleted = self.cache.objects().delete(&key, Value::Null).await;
                deleted.step(format_args!("delete Secret {key}"))?;
            }
        }
        Ok(())
    }
}
