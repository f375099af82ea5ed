//! Decides the cluster's status from what the agent has observed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use towline_access::agent::TunnelState;
use towline_api::{
    Amount, ConditionStatus, Quantity,
    access::{ACCESS_CLAIM, HOSTED_MODE, MODE_CLAIM, TUNNEL},
    application::{APPLICATIONS_CLAIM, APPLICATIONS_VERSION},
    capacity::FREE_CLAIM,
    cluster::{AVAILABLE, AgentFacts, ManagedCluster, ManagedClusterStatus, ReportedClaim},
    maintenance::{HUB_RESTORED, PAUSED, RESTORE_CLAIM},
    operation::{HUB_CA_CLAIM, ORDERS_CLAIM, ORDERS_VERSION, OperationType},
    query::{QUERIES_CLAIM, QUERIES_VERSION},
};
use towline_connect::RequestError;
use towline_delivery::RestoreState;

use super::{
    api_server::ApiServerState,
    nodes::NodeResources,
    status::{self, ROUTE_CHANGE_FAILED},
};
use crate::{ClaimOptions, session::Renewal};

const RESERVED_CLAIMS: [&str; 4] = [
    "id.k8s.io",
    "kubeversion.open-cluster-management.io",
    "platform.open-cluster-management.io",
    "product.open-cluster-management.io",
];
/// The agent states these itself, besides its facts.
const OWN_CLAIMS: &[&str] = &[
    FREE_CLAIM,
    APPLICATIONS_CLAIM,
    ACCESS_CLAIM,
    MODE_CLAIM,
    RESTORE_CLAIM,
    ORDERS_CLAIM,
    QUERIES_CLAIM,
    HUB_CA_CLAIM,
    OperationType::Reroute.key(),
    OperationType::Renew.key(),
];
/// The hub's schema refuses a longer value.
const MAX_CLAIM_CHARS: usize = 1024;

pub(super) struct Observations {
    pub(super) api_server: ApiServerState,
    pub(super) since_heartbeat: Duration,
    pub(super) renewal: Option<Renewal>,
    pub(super) route_problem: Option<String>,
    pub(super) agent: AgentFacts,
    pub(super) answers: Vec<ReportedClaim>,
    /// `None` while it is not known, so that the last report stays.
    pub(super) hub_ca: Option<String>,
    pub(super) is_paused: bool,
    pub(super) restore: RestoreState,
    pub(super) is_hosted: bool,
    /// Whether the cluster consents to access from the hub.
    pub(super) has_consent: bool,
    /// `None` while it is not known, so that the last report stays.
    pub(super) tunnel: Option<TunnelState>,
    /// `None` while they are not known, so that the last report stays.
    pub(super) nodes: Option<Vec<Arc<NodeResources>>>,
    /// `None` while they are not known, so that the last report stays.
    pub(super) claims: Option<BTreeMap<String, String>>,
    pub(super) free_capacity: Option<String>,
    /// How the write of each managed namespace went.
    pub(super) namespaces: BTreeMap<String, Result<(), RequestError>>,
}

pub(super) fn desired_status(
    cluster: &ManagedCluster,
    observed: Observations,
    options: &ClaimOptions,
    now: Timestamp,
) -> ManagedClusterStatus {
    let mut desired = cluster.status.clone().unwrap_or_default();

    let conditions = &mut desired.conditions;
    conditions.set(status::joined(), now);
    // With `Unknown`, the hub says that it hears no heartbeat. Only a heartbeat can answer that.
    let has_recent_heartbeat = observed.since_heartbeat < cluster.lease_duration() * 2;
    if has_recent_heartbeat || conditions.status(AVAILABLE) != Some(ConditionStatus::Unknown) {
        conditions.set(status::available(&observed.api_server), now);
    }
    if let Some(renewal) = &observed.renewal {
        conditions.set(status::certificate_rotated(renewal), now);
    }
    match &observed.route_problem {
        Some(problem) => conditions.set(status::route_change_failed(problem), now),
        None => conditions.retain(|condition| condition.type_ != ROUTE_CHANGE_FAILED),
    }

    match cluster.pause().filter(|_| observed.is_paused) {
        Some(pause) => conditions.set(status::paused(&pause), now),
        None => conditions.retain(|condition| condition.type_ != PAUSED),
    }
    match &observed.restore.differences {
        Some(works) if observed.restore.is_holding() => {
            conditions.set(status::hub_restored(works), now)
        }
        // After a restart, the last report stays until the works have been compared again.
        None if observed.restore.is_holding() => {}
        _ => conditions.retain(|condition| condition.type_ != HUB_RESTORED),
    }
    match &observed.tunnel {
        Some(state) => conditions.set(state.condition(), now),
        None if observed.has_consent => {}
        None => conditions.retain(|condition| condition.type_ != TUNNEL),
    }

    if let ApiServerState::Up { version } = observed.api_server {
        desired.version.kubernetes = version;
    }
    if let Some(nodes) = &observed.nodes {
        // Others may add keys to `capacity`, so those that no node reports are kept.
        desired.capacity.extend(sum(nodes.iter().flat_map(|node| &node.capacity)));
        desired.allocatable = sum(nodes.iter().flat_map(|node| &node.allocatable)).collect();
    }

    let claims = &mut desired.cluster_claims;
    if let Some(all) = observed.claims {
        *claims = choose_claims(all, options);
    }
    claims.retain(|claim| {
        !AgentFacts::CLAIMS.contains(&&*claim.name) && !OWN_CLAIMS.contains(&&*claim.name)
    });
    claims.push(ReportedClaim {
        name: APPLICATIONS_CLAIM.into(),
        value: APPLICATIONS_VERSION.into(),
    });
    claims.push(ReportedClaim { name: ORDERS_CLAIM.into(), value: ORDERS_VERSION.into() });
    claims.push(ReportedClaim { name: QUERIES_CLAIM.into(), value: QUERIES_VERSION.into() });
    claims.extend(observed.agent.claims());
    if let Some(noticed) = observed.restore.noticed {
        claims.push(ReportedClaim { name: RESTORE_CLAIM.into(), value: noticed.to_string() });
    }
    claims.extend(observed.answers);
    if let Some(value) = observed.hub_ca.or(cluster.claim(HUB_CA_CLAIM).map(str::to_owned)) {
        claims.push(ReportedClaim { name: HUB_CA_CLAIM.into(), value });
    }
    if observed.is_hosted {
        claims.push(ReportedClaim { name: MODE_CLAIM.into(), value: HOSTED_MODE.into() });
    }
    if observed.has_consent {
        claims.push(ReportedClaim { name: ACCESS_CLAIM.into(), value: "true".into() });
    }
    if let Some(value) = observed.free_capacity {
        claims.push(ReportedClaim { name: FREE_CLAIM.into(), value });
    }

    for entry in &mut desired.managed_namespaces {
        if let Some(applied) = observed.namespaces.get(&entry.name) {
            entry.conditions.set(status::namespace_available(applied), now);
        }
    }
    desired
}

fn sum<'a>(
    amounts: impl Iterator<Item = &'a (String, Amount)>,
) -> impl Iterator<Item = (String, Quantity)> {
    let mut totals = BTreeMap::<&String, Amount>::new();
    for (name, amount) in amounts {
        let total = totals.entry(name).or_default();
        *total = total.plus(*amount);
    }
    totals.into_iter().map(|(name, total)| (name.clone(), Quantity::Text(total.to_string())))
}

/// The reserved claims come first, and then as many others as are allowed. Both are sorted by name.
fn choose_claims(claims: BTreeMap<String, String>, options: &ClaimOptions) -> Vec<ReportedClaim> {
    let mut reserved = Vec::new();
    let mut custom = Vec::new();
    for (name, value) in claims {
        // One value that the hub refuses would block the whole status.
        if !(1..=MAX_CLAIM_CHARS).contains(&value.chars().count()) {
            continue;
        }
        let has_suffix = options.reserved_suffixes.iter().any(|suffix| name.ends_with(suffix));
        if has_suffix || RESERVED_CLAIMS.contains(&name.as_str()) {
            reserved.push(ReportedClaim { name, value });
        } else if custom.len() < options.max_custom {
            custom.push(ReportedClaim { name, value });
        }
    }
    reserved.append(&mut custom);
    reserved
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};
    use towline_api::Condition;

    use super::{ConditionStatus::*, *};

    fn observations() -> Observations {
        Observations {
            api_server: ApiServerState::Up { version: "v1.34.0".into() },
            since_heartbeat: Duration::ZERO,
            renewal: None,
            is_hosted: false,
            is_paused: false,
            answers: Vec::new(),
            hub_ca: None,
            restore: RestoreState::default(),
            has_consent: false,
            tunnel: None,
            route_problem: None,
            agent: AgentFacts { version: "1".into(), proxy: None, certificate_expiry: None },
            nodes: None,
            claims: None,
            free_capacity: None,
            namespaces: BTreeMap::new(),
        }
    }

    fn plan(old: Value, observed: Observations) -> ManagedClusterStatus {
        let cluster = from_value(json!({"metadata": {}, "spec": {}, "status": old})).unwrap();
        let reserved_suffixes = vec![".corp".into()];
        let options = ClaimOptions { max_custom: 2, reserved_suffixes, properties: false };
        desired_status(&cluster, observed, &options, Timestamp::UNIX_EPOCH)
    }

    fn with_condition(condition: Condition) -> Value {
        let mut status = ManagedClusterStatus::default();
        status.conditions.set(condition, Timestamp::UNIX_EPOCH);
        json!(status)
    }

    #[test]
    fn only_a_recent_heartbeat_overrides_the_hubs_unknown() {
        let down = ApiServerState::Down { cause: "refused".into() };
        let up = observations().api_server;
        for (old, api_server, since_heartbeat, expected) in [
            (True, &up, 0, True),
            (True, &down, 0, False),
            (False, &up, 500, True),
            (Unknown, &up, 119, True),
            (Unknown, &down, 119, False),
            (Unknown, &up, 120, Unknown),
        ] {
            let observed = Observations {
                api_server: api_server.clone(),
                since_heartbeat: Duration::from_secs(since_heartbeat),
                ..observations()
            };
            let desired = plan(with_condition(Condition::new(AVAILABLE, old, "Old", "")), observed);
            assert_eq!(
                desired.conditions.status(AVAILABLE),
                Some(expected),
                "{old:?} {since_heartbeat}"
            );
        }
    }

    #[test]
    fn a_failing_route_has_a_condition_only_while_it_fails() {
        let old = with_condition(status::route_change_failed("old"));
        for problem in [Some("new"), None] {
            let route_problem = problem.map(str::to_owned);
            let desired = plan(old.clone(), Observations { route_problem, ..observations() });
            let condition = desired.conditions.get(ROUTE_CHANGE_FAILED);
            assert_eq!(condition.map(|condition| condition.message.as_str()), problem);
        }
    }

    #[test]
    fn a_cordoned_node_adds_capacity_but_nothing_allocatable() {
        let node = |unschedulable: bool| {
            let status =
                json!({"capacity": {"cpu": "2", "memory": "1Gi"}, "allocatable": {"cpu": "1500m"}});
            let node = json!({"spec": {"unschedulable": unschedulable}, "status": status});
            Arc::new(NodeResources::of(&node))
        };
        let old = json!({"capacity": {"sockets": 4, "cpu": "9"}, "allocatable": {"cpu": "8"}});
        for (nodes, capacity, allocatable) in [
            (None, old["capacity"].clone(), old["allocatable"].clone()),
            (
                Some(vec![node(false), node(true)]),
                json!({"cpu": "4", "memory": "2Gi", "sockets": 4}),
                json!({"cpu": "1500m"}),
            ),
        ] {
            let desired = plan(old.clone(), Observations { nodes, ..observations() });
            assert_eq!(json!(desired.capacity), capacity);
            assert_eq!(json!(desired.allocatable), allocatable);
        }
    }

    #[test]
    fn reserved_claims_come_first_and_are_never_cut() {
        let version = AgentFacts::CLAIMS[0];
        let old = json!({"clusterClaims": [{"name": "old", "value": "1"}, {"name": FREE_CLAIM, "value": "1"}]});
        let all =
            [("a", ""), ("b", "1"), ("c", "1"), ("d", "1"), ("id.k8s.io", "1"), ("z.corp", "1")];
        let all = BTreeMap::from(all.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for (claims, free_capacity, expected) in [
            (None, None, &["old", APPLICATIONS_CLAIM, ORDERS_CLAIM, QUERIES_CLAIM, version][..]),
            (
                None,
                Some("cpu=1".to_owned()),
                &["old", APPLICATIONS_CLAIM, ORDERS_CLAIM, QUERIES_CLAIM, version, FREE_CLAIM],
            ),
            (
                Some(all),
                None,
                &[
                    "id.k8s.io",
                    "z.corp",
                    "b",
                    "c",
                    APPLICATIONS_CLAIM,
                    ORDERS_CLAIM,
                    QUERIES_CLAIM,
                    version,
                ],
            ),
        ] {
            let desired =
                plan(old.clone(), Observations { claims, free_capacity, ..observations() });
            let names: Vec<_> = desired.cluster_claims.iter().map(|claim| &claim.name).collect();
            assert_eq!(names, expected);
        }
    }
}
