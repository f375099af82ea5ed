use jiff::{SignedDuration, Timestamp};
use towline_api::{
    cluster::{ManagedCluster, Taint, TaintEffect},
    placement::Toleration,
};

use super::{Surroundings, earliest, name};

/// On what terms a cluster's taints let it pass.
#[derive(Default)]
pub(super) struct Leave<'a> {
    pub(super) until: Option<Timestamp>,
    pub(super) avoided_for: Option<&'a Taint>,
    pub(super) is_held: bool,
}

pub(super) fn check(tolerations: &[Toleration]) -> Result<(), String> {
    for (index, Toleration { key, operator, value, .. }) in tolerations.iter().enumerate() {
        let problem = match &**operator {
            "Exists" if !value.is_empty() => "the operator Exists takes no value",
            "" | "Equal" if key.is_empty() => "an empty key needs the operator Exists",
            "" | "Equal" | "Exists" => continue,
            _ => "the operator must be Equal or Exists",
        };
        return Err(format!("tolerations[{index}]: {problem}"));
    }
    Ok(())
}

/// Fails with the first taint that keeps the cluster out.
pub(super) fn judge<'a>(
    cluster: &'a ManagedCluster,
    tolerations: &[Toleration],
    around: &impl Surroundings,
    now: Timestamp,
) -> Result<Leave<'a>, &'a Taint> {
    let (mut leave, name) = (Leave::default(), name(cluster));
    for taint in &cluster.spec.taints {
        match (
            tolerations.iter().filter_map(|toleration| end(toleration, taint, now)).max(),
            taint.effect,
        ) {
            (_, TaintEffect::NoSelectIfNew) if around.is_selected(name) => {}
            (Some(end), _) if now < end => {
                leave.until = earliest(leave.until, Some(end).filter(|end| *end < Timestamp::MAX))
            }
            (_, TaintEffect::PreferNoSelect) => {
                leave.avoided_for = leave.avoided_for.or(Some(taint))
            }
            _ if taint.says_unreachable() && around.is_selected(name) && around.is_held(name) => {
                leave.is_held = true
            }
            _ => return Err(taint),
        }
    }
    Ok(leave)
}

/// Until when the toleration covers the taint, if it is for that taint.
fn end(toleration: &Toleration, taint: &Taint, now: Timestamp) -> Option<Timestamp> {
    let applies = toleration.effect.is_none_or(|effect| effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && (toleration.operator == "Exists" || toleration.value == taint.value);
    // The hub fills in a missing time within a moment.
    let added = taint.time_added.as_ref().and_then(|time| time.timestamp()).unwrap_or(now);
    let after = |seconds: i64| {
        added.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(if seconds < 0 {
            Timestamp::MIN
        } else {
            Timestamp::MAX
        })
    };
    applies.then(|| toleration.toleration_seconds.map_or(Timestamp::MAX, after))
}
