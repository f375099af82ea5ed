use jiff::{SignedDuration, Timestamp};
use towline_api::{
    cluster::{ManagedCluster, Taint, TaintEffect},
    placement::Toleration,
};

use super::{InvalidPlacement, Surroundings, expiry::earliest, name};

/// On what terms a cluster's taints let it pass.
#[derive(Default)]
pub(super) struct Tolerance<'a> {
    pub(super) until: Option<Timestamp>,
    pub(super) avoided_for: Option<&'a Taint>,
    pub(super) is_held: bool,
}

pub(super) fn check(tolerations: &[Toleration]) -> Result<(), InvalidPlacement> {
    for (index, Toleration { key, operator, value, .. }) in tolerations.iter().enumerate() {
        if let Some(problem) = crate::toleration::problem(key, operator, value) {
            return Err(InvalidPlacement::Toleration(index, problem));
        }
    }
    Ok(())
}

/// Fails with the first taint that keeps the cluster out.
pub(super) fn tolerate<'a>(
    cluster: &'a ManagedCluster,
    tolerations: &[Toleration],
    around: &impl Surroundings,
    now: Timestamp,
) -> Result<Tolerance<'a>, &'a Taint> {
    let mut tolerance = Tolerance::default();
    let name = name(cluster);
    for taint in &cluster.spec.taints {
        let ends = tolerations.iter().filter_map(|toleration| end(toleration, taint, now));
        match (ends.max(), taint.effect) {
            (_, TaintEffect::NoSelectIfNew) if around.is_selected(name) => {}
            (Some(end), _) if now < end => {
                tolerance.until =
                    earliest(tolerance.until, Some(end).filter(|end| *end < Timestamp::MAX))
            }
            (_, TaintEffect::PreferNoSelect) => {
                tolerance.avoided_for = tolerance.avoided_for.or(Some(taint))
            }
            _ if taint.says_unreachable() && around.is_selected(name) && around.is_held(name) => {
                tolerance.is_held = true
            }
            _ => return Err(taint),
        }
    }
    Ok(tolerance)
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
