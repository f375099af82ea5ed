//! A cluster's row.

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    Amount, Conditions,
    cluster::{self, ManagedCluster},
    cluster_set::SET_LABEL,
    work_status,
};
use towline_inspect::words;

use super::cells::{Row, age, condition_status, first_unmet, warning};

pub(super) fn header() -> Row {
    Row::header(
        &["NAME", "ACCEPTED", "JOINED", "AVAILABLE", "SET", "VERSION", "CPU", "MEMORY", "AGE"],
        &["AGENT", "PROXY", "EXPIRES"],
    )
}

/// `is_silent` says that the cluster's heartbeat is overdue, though its status does not show that
/// yet.
pub(super) fn row(cluster: &ManagedCluster, is_silent: bool, now: Timestamp) -> Row {
    let status = cluster.status.clone().unwrap_or_default();
    let conditions = &status.conditions;
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let capacity = |name: &str| {
        let amount: Amount = status.capacity.get(name)?.to_string().parse().ok()?;
        Some(amount.to_string())
    };
    let cells = vec![
        cluster.name_any(),
        cluster.spec.hub_accepts_client.to_string(),
        condition_status(conditions, cluster::JOINED),
        if is_silent { "Stale".into() } else { condition_status(conditions, cluster::AVAILABLE) },
        or_dash(cluster.labels().get(SET_LABEL).cloned()),
        or_dash(Some(status.version.kubernetes.clone())),
        or_dash(capacity("cpu")),
        or_dash(capacity("memory")),
        age(&cluster.metadata, now),
    ];
    Row { cells, wide_cells: agent_cells(cluster, now), note: note(cluster, conditions, is_silent) }
}

fn agent_cells(cluster: &ManagedCluster, now: Timestamp) -> Vec<String> {
    let Some(agent) = cluster.agent() else { return vec!["-".into(); 3] };
    let expiry = agent.certificate_expiry.map_or("-".into(), |end| words::relative(end, now));
    vec![agent.version, agent.proxy.unwrap_or("direct".into()), expiry]
}

/// The most pressing thing to say about the cluster.
fn note(cluster: &ManagedCluster, conditions: &Conditions, is_silent: bool) -> String {
    if is_silent {
        return "Its heartbeat is overdue.".into();
    }
    let types = [
        work_status::DELETING,
        cluster::ACCEPTED,
        cluster::AVAILABLE,
        cluster::CERTIFICATE_ROTATED,
        cluster::CLOCK_SYNCED,
    ];
    if let Some(message) = first_unmet(conditions, &types) {
        return message;
    }
    if !cluster.spec.hub_accepts_client {
        return format!("Waits for: towline accept {}", cluster.name_any());
    }
    let cordon = || cluster.is_cordoned().then(|| "It is cordoned.".to_owned());
    warning(conditions).or_else(cordon).unwrap_or_default()
}
