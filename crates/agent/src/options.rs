use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use towline_api::{
    addon::Driver,
    names::{self, AGENT_PREFIX},
};
use towline_connect::ServerUrl;

/// Kubernetes' limit for all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub struct Options {
    /// Without one, the stored name is used, or else a new UUID.
    pub cluster_name: Option<String>,
    /// Names this agent in its certificate and on its records of applied work.
    pub agent_id: Option<String>,
    /// Where the agent keeps its Secrets.
    pub namespace: String,
    pub identity_secret: String,
    /// One for each hub, in order of preference.
    pub bootstraps: Vec<Bootstrap>,
    /// With several hubs: how long one may be unreachable before we move on.
    pub hub_timeout: Duration,
    /// Without one, the hub's signer decides.
    pub certificate_seconds: Option<i32>,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// Keep those annotations and labels in step, rather than set them once.
    pub sync_metadata: bool,
    /// Where others can reach this cluster's API server, and the CA that vouches for it.
    pub external_urls: Vec<String>,
    pub external_ca: Option<Vec<u8>>,
    pub health_check_period: Duration,
    pub claims: ClaimOptions,
    pub addon_driver: Driver,
    pub addon_token_seconds: i64,
    pub work: WorkOptions,
}

/// Where a bootstrap kubeconfig is.
#[derive(Clone, Debug)]
pub enum Bootstrap {
    File(PathBuf),
    /// Under the key `kubeconfig`, in the agent's namespace.
    Secret(String),
}

#[derive(Clone, Debug)]
pub struct ClaimOptions {
    pub max_custom: usize,
    pub reserved_suffixes: Vec<String>,
    /// Also report ClusterProperties (`about.k8s.io`).
    pub properties: bool,
}

#[derive(Clone, Debug)]
pub struct WorkOptions {
    /// Marks this agent's records in place of the agent id. Records under the others are its own too.
    pub record_ids: Vec<String>,
    /// How long the hub must be reachable without a work before its objects go.
    pub eviction_grace: Duration,
    /// How often to read objects that cannot be watched.
    pub resync: Duration,
    /// Report feedback that is not a single integer, text or boolean as JSON.
    pub raw_feedback: bool,
}

impl Options {
    /// Refuses what the hub would, and leaves out the annotations that are not the agent's to set.
    pub fn checked(mut self) -> Result<Self, String> {
        if let Some(name) = &self.cluster_name {
            names::check_cluster_name(name)
                .map_err(|error| format!("cluster name {name:?}: {error}"))?;
        }
        if self
            .agent_id
            .as_ref()
            .is_some_and(|id| !(1..=200).contains(&id.len()) || id.contains([':', '\n']))
        {
            return Err("the agent id must be 1 to 200 characters, with no colon".into());
        }
        if !names::is_dns_label(&self.namespace) {
            return Err(format!("{:?} is not a valid name for a namespace", self.namespace));
        }
        self.annotations.retain(|key, _| {
            let is_ours = key.starts_with(AGENT_PREFIX);
            if !is_ours {
                tracing::warn!(
                    "leaving out cluster annotation {key:?}: its key must start with {AGENT_PREFIX}"
                );
            }
            is_ours
        });
        if let Some(key) =
            self.annotations.keys().chain(self.labels.keys()).find(|k| !names::is_qualified_name(k))
        {
            return Err(format!(
                "{key:?} is not a valid key: after the prefix come 1 to 63 letters, digits and inner '-', '_' or '.'"
            ));
        }
        if let Some((key, _)) = self.labels.iter().find(|(_, value)| !names::is_label_value(value))
        {
            return Err(format!(
                "cluster label {key}: a value is at most 63 letters, digits and inner '-', '_' or '.'"
            ));
        }
        if self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
            > MAX_ANNOTATION_BYTES
        {
            return Err(format!(
                "the cluster annotations are over the limit of {MAX_ANNOTATION_BYTES} bytes"
            ));
        }
        let is_https =
            |url: &String| url.starts_with("https://") && url.parse::<ServerUrl>().is_ok();
        if !self.external_urls.iter().all(is_https) {
            return Err("every external server URL must be a valid https URL".into());
        }
        Ok(self)
    }
}
