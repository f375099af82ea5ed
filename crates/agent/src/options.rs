//! The agent's settings.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use towline_api::{
    addon::Driver,
    credentials::IdentityKind,
    names::{self, AGENT_PREFIX, ClusterNameError},
};
use towline_connect::{ServerUrl, StreamingLink};
use towline_delivery::WorkOptions;

/// Kubernetes' limit for all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const MAX_AGENT_ID_BYTES: usize = 200;
const MAX_TOKEN_AGENT_ID_BYTES: usize = 150;

#[derive(Clone, Debug)]
pub struct Options {
    /// Without one, the stored name is used, or else a new UUID.
    pub cluster_name: Option<String>,
    /// Names this agent in its certificate and on its AppliedManifestWorks.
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

/// Further settings. Start from the default, since more may be added.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Features {
    /// With a link to the cluster's API server, the hub's users can reach that through the agent.
    pub access: Option<StreamingLink>,
    /// The agent runs outside the cluster that it manages.
    pub is_hosted: bool,
    /// An agent that has the other kind changes over by itself.
    pub identity: IdentityKind,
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

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidOption {
    #[error("cluster name {name:?}: {cause}")]
    ClusterName { name: String, cause: ClusterNameError },
    #[error("the agent id must be 1 to {MAX_AGENT_ID_BYTES} characters, with no colon")]
    AgentId,
    #[error(
        "with a token, the agent id is part of an account's name: at most {MAX_TOKEN_AGENT_ID_BYTES} lower-case letters, digits, and inner hyphens and dots"
    )]
    AgentIdForToken,
    #[error("{0:?} is not a valid name for a namespace")]
    Namespace(String),
    #[error(
        "{0:?} is not a valid key: after the prefix come 1 to 63 letters, digits and inner '-', '_' or '.'"
    )]
    Key(String),
    #[error("cluster label {key}: a value is at most 63 letters, digits and inner '-', '_' or '.'")]
    LabelValue { key: String },
    #[error("the cluster annotations are over the limit of {MAX_ANNOTATION_BYTES} bytes")]
    AnnotationsTooLarge,
    #[error("every external server URL must be a valid https URL")]
    ExternalUrl,
}

impl Options {
    /// Refuses what the hub would, and leaves out the annotations that are not the agent's to set.
    pub(crate) fn validated(mut self) -> Result<Self, InvalidOption> {
        self.check_names()?;
        self.annotations.retain(|key, _| {
            let is_ours = key.starts_with(AGENT_PREFIX);
            if !is_ours {
                tracing::warn!(
                    "leaving out cluster annotation {key:?}: its key must start with {AGENT_PREFIX}"
                );
            }
            is_ours
        });
        self.check_metadata()?;
        for url in &self.external_urls {
            if !url.starts_with("https://") || url.parse::<ServerUrl>().is_err() {
                return Err(InvalidOption::ExternalUrl);
            }
        }
        Ok(self)
    }

    pub(crate) fn check_for(&self, identity: IdentityKind) -> Result<(), InvalidOption> {
        let fits =
            |id: &String| id.len() <= MAX_TOKEN_AGENT_ID_BYTES && names::is_dns_subdomain(id);
        if identity == IdentityKind::Token && !self.agent_id.iter().all(fits) {
            return Err(InvalidOption::AgentIdForToken);
        }
        Ok(())
    }

    fn check_names(&self) -> Result<(), InvalidOption> {
        if let Some(name) = &self.cluster_name
            && let Err(cause) = names::check_cluster_name(name)
        {
            return Err(InvalidOption::ClusterName { name: name.clone(), cause });
        }
        if let Some(id) = &self.agent_id
            && (id.is_empty() || id.len() > MAX_AGENT_ID_BYTES || id.contains([':', '\n']))
        {
            return Err(InvalidOption::AgentId);
        }
        if !names::is_dns_label(&self.namespace) {
            return Err(InvalidOption::Namespace(self.namespace.clone()));
        }
        Ok(())
    }

    fn check_metadata(&self) -> Result<(), InvalidOption> {
        for key in self.annotations.keys().chain(self.labels.keys()) {
            if !names::is_qualified_name(key) {
                return Err(InvalidOption::Key(key.clone()));
            }
        }
        for (key, value) in &self.labels {
            if !names::is_label_value(value) {
                return Err(InvalidOption::LabelValue { key: key.clone() });
            }
        }
        let bytes: usize =
            self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        if bytes > MAX_ANNOTATION_BYTES {
            return Err(InvalidOption::AnnotationsTooLarge);
        }
        Ok(())
    }
}
