//! The service accounts that stand for clusters on the hub: an agent's own if it has a token in place
//! of a certificate, the one with which it recovers, and those of tokens that fix labels.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::names::{self, HUB_NAMESPACE};

/// On a Klusterlet: `certificate` or `token`.
pub const IDENTITY_ANNOTATION: &str = "towline.dev/identity";
/// The hub answers a certificate request for this signer with a token.
pub const TOKEN_SIGNER: &str = "towline.dev/agent-token";
/// The condition of such a request once it is answered. Its message is an [`IssuedToken`] as JSON.
pub const TOKEN_ISSUED: &str = "towline.dev/TokenIssued";
/// The key of the token in an identity Secret.
pub const TOKEN_KEY: &str = "token";

/// In a cluster's namespace: the account that may only ask for a new credential, and its Secret.
pub const RECOVERY_NAME: &str = "towline-recovery";
/// On a ManagedCluster: the UID of that account, once its Secret exists. On the account: the agent
/// that it is for.
pub const RECOVERY_ANNOTATION: &str = "towline.dev/recovery";

/// On a join token's account: the labels, as JSON, of the clusters that join with it. On such a
/// cluster: the name of that account, once the hub has set them.
pub const JOIN_LABELS_ANNOTATION: &str = "towline.dev/join-labels";
/// On a join token's account and binding.
pub const JOIN_TOKEN_LABEL: &str = "towline.dev/join-token";

/// The start of the name of each such account in the hub's namespace.
pub const AGENT_ACCOUNT_PREFIX: &str = "agent.";
pub const JOIN_ACCOUNT_PREFIX: &str = "join.";

/// How an agent proves to the hub who it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdentityKind {
    #[default]
    Certificate,
    Token,
}

#[derive(Debug, thiserror::Error)]
#[error("expected certificate or token")]
pub struct UnknownIdentityKind;

impl IdentityKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Certificate => "certificate",
            Self::Token => "token",
        }
    }
}

impl std::str::FromStr for IdentityKind {
    type Err = UnknownIdentityKind;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut kinds = [Self::Certificate, Self::Token].into_iter();
        kinds.find(|kind| kind.word() == text).ok_or(UnknownIdentityKind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedToken {
    pub issued: Timestamp,
    pub expiry: Timestamp,
    /// The token, encrypted to the request's key, in base64.
    pub sealed: String,
}

impl IssuedToken {
    /// The answer in a CertificateSigningRequest.
    pub fn in_request(request: &Value) -> Option<Self> {
        let mut conditions = request["status"]["conditions"].as_array()?.iter();
        let issued = conditions.find(|condition| condition["type"] == TOKEN_ISSUED)?;
        serde_json::from_str(issued["message"].as_str()?).ok()
    }
}

/// The user name of a service account in the hub's namespace.
pub fn hub_account_user(account: &str) -> String {
    crate::names::service_account_user(HUB_NAMESPACE, account)
}

/// The account of the agent with this user name, if Kubernetes allows that name for one.
pub fn agent_account(user: &str) -> Option<String> {
    let (cluster, agent) = user.strip_prefix(&names::cluster_group(""))?.split_once(':')?;
    Some(format!("{AGENT_ACCOUNT_PREFIX}{cluster}.{agent}"))
        .filter(|it| names::is_dns_subdomain(it))
}

/// An agent with a token goes by the user name that its certificate would have. Any other name
/// stays as it is.
pub fn agent_behind(username: &str) -> Cow<'_, str> {
    let account = username.strip_prefix(&hub_account_user(AGENT_ACCOUNT_PREFIX));
    match account.and_then(|rest| rest.split_once('.')) {
        Some((cluster, agent)) => names::agent_user(cluster, agent).into(),
        None => username.into(),
    }
}

/// The cluster whose recovery account has this user name.
pub fn recovering_cluster(username: &str) -> Option<&str> {
    let (namespace, name) = crate::names::service_account_of(username)?;
    (name == RECOVERY_NAME).then_some(namespace)
}

/// The account of a token that fixes labels, if this is the user name of one.
pub fn join_account(username: &str) -> Option<&str> {
    let account = username.strip_prefix(&hub_account_user(""))?;
    account.starts_with(JOIN_ACCOUNT_PREFIX).then_some(account)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_stands_for_exactly_one_agent() {
        let user = names::agent_user("shop-7", "id.k3x");
        let account = agent_account(&user).unwrap();
        assert_eq!(agent_behind(&hub_account_user(&account)), user);
        assert_eq!(agent_account(&names::agent_user("shop-7", "Upper")), None);
        for other in ["system:serviceaccount:default:agent.shop-7.a", &hub_account_user("join.a.b")]
        {
            assert_eq!(agent_behind(other), other);
        }
    }
}
