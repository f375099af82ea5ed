//! Teams: people who ship to some namespaces of some clusters, and to nothing else. Every work of a
//! team has the team's executor, and the clusters give that rights only in those namespaces.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    names::AGENT_NAMESPACE,
    work::{Executor, ExecutorAccount, ExecutorSubject, ExecutorType},
};

/// On a namespace of the hub, and on what `grant` makes: the team's name.
pub const TEAM_LABEL: &str = "towline.dev/team";
/// On the namespace that has the team's name: its [`Grant`] as JSON.
pub const GRANT_ANNOTATION: &str = "towline.dev/grant";
/// The start of the name of a team's executor.
pub const EXECUTOR_PREFIX: &str = "towline-team-";

/// What a team has been given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Grant {
    /// The groups of the hub's users that belong to it.
    pub groups: BTreeSet<String>,
    pub cluster_sets: BTreeSet<String>,
    /// On the clusters.
    pub namespaces: BTreeSet<String>,
    /// The Pod Security level that those enforce.
    pub pod_security: String,
}

/// The account need not exist, and no team can make it, since it is in the agent's namespace.
pub fn executor_account(team: &str) -> ExecutorAccount {
    ExecutorAccount { namespace: AGENT_NAMESPACE.into(), name: format!("{EXECUTOR_PREFIX}{team}") }
}

pub fn executor(team: &str) -> Executor {
    let service_account = Some(executor_account(team));
    Executor {
        subject: Some(ExecutorSubject { type_: ExecutorType::ServiceAccount, service_account }),
    }
}

pub fn is_of_a_team(executor: &Executor) -> bool {
    let account = executor.subject.as_ref().and_then(|subject| subject.service_account.as_ref());
    account
        .is_some_and(|it| it.namespace == AGENT_NAMESPACE && it.name.starts_with(EXECUTOR_PREFIX))
}
