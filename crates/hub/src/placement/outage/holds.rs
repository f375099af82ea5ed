//! Which clusters Placements keep although they are unreachable.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::mpsc;
use towline_api::{
    ConditionStatus,
    cluster::{AVAILABLE, JOINED, ManagedCluster},
};
use towline_control::{Cache, Key, lock};
use towline_schedule::placement::{name, unreachable_addons};

use super::plan::{Verdicts, unreachable_since};
use crate::registration::was_accepted;

/// The time that an agent has to report after a denial, and that add-ons have after any hold.
const TIME_TO_REPORT: Duration = Duration::from_secs(600);

/// Why a Placement keeps a cluster that it would otherwise drop.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hold {
    Outage,
    /// The cluster is denied, or on its way back from a denial or an outage.
    Awaited,
}

#[derive(Clone)]
pub(crate) struct Holds {
    clusters: Cache<ManagedCluster>,
    pub(super) percent: u8,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    histories: HashMap<String, History>,
    verdicts: Verdicts,
    /// Each gets the clusters whose verdict has changed.
    followers: Vec<mpsc::UnboundedSender<String>>,
}

#[derive(Clone, Copy, Default)]
struct History {
    /// Whether it was Available when its agent last said.
    was_available: Option<bool>,
    /// When it was accepted again after a denial.
    readmitted: Option<Instant>,
    /// When it became reachable again after a hold.
    returned: Option<Instant>,
}

/// The hub has silenced its agent, which says nothing about its workloads.
pub(crate) fn is_denied(cluster: &ManagedCluster) -> bool {
    !cluster.spec.hub_accepts_client
        && cluster.metadata.deletion_timestamp.is_none()
        && was_accepted(cluster)
}

/// Whether the cluster or one of its add-ons is unreachable.
pub(crate) fn is_silent(cluster: &ManagedCluster) -> bool {
    unreachable_since(cluster).is_some() || unreachable_addons(cluster).next().is_some()
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < TIME_TO_REPORT)
}

impl Holds {
    pub(crate) fn watch(clusters: &Cache<ManagedCluster>, percent: u8) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        clusters.on_change(move |key, old, new| lock(&shared).observe(&key.name, old, new));
        Self { clusters: clusters.clone(), percent, state }
    }

    pub(crate) fn is_held(&self, name: &str) -> bool {
        let Some(cluster) = self.clusters.get(&Key::global(name)) else { return false };
        if is_denied(&cluster) || is_recent(self.history(name).readmitted) {
            return true;
        }
        let Some(since) = unreachable_since(&cluster) else { return false };
        let is_released = lock(&self.state).verdicts.released.get(name) == Some(&since);
        self.percent < 100 && self.was_working(&cluster) && !is_released
    }

    /// Whether a silent cluster keeps what is propagated to it, whatever its taints say. Unlike a
    /// Placement's hold, this one also covers the loss of a proxy that serves only part of the fleet.
    pub(crate) fn is_failover_held(&self, name: &str) -> bool {
        let Some(cluster) = self.clusters.get(&Key::global(name)) else { return false };
        if unreachable_since(&cluster).is_none() {
            // Its taint is about to follow, and it is judged after that.
            let is_unknown =
                cluster.conditions().status(AVAILABLE) == Some(ConditionStatus::Unknown);
            return is_unknown && self.percent < 100;
        }
        self.is_held(name) || lock(&self.state).verdicts.behind_lost_proxy.contains(name)
    }

    pub(crate) fn has_just_returned(&self, name: &str) -> bool {
        is_recent(self.history(name).returned)
    }

    /// Nothing for a cluster that is held only until it has been judged.
    pub(crate) fn cause(&self, name: &str) -> Option<Hold> {
        if lock(&self.state).verdicts.held.contains(name) {
            return Some(Hold::Outage);
        }
        let history = self.history(name);
        let is_denied = self.clusters.get(&Key::global(name)).is_some_and(|it| is_denied(&it));
        let is_awaited = is_denied || is_recent(history.readmitted) || is_recent(history.returned);
        is_awaited.then_some(Hold::Awaited)
    }

    /// Only such clusters count toward an outage. A hub that has just started knows only whether
    /// a cluster has ever joined.
    pub(super) fn was_working(&self, cluster: &ManagedCluster) -> bool {
        let was_available = self.history(name(cluster)).was_available;
        cluster.metadata.deletion_timestamp.is_none()
            && was_available.unwrap_or_else(|| cluster.conditions().is_true(JOINED))
    }

    /// Calls `handler` with each cluster whose verdict changes from now on.
    pub(crate) async fn on_each_new_verdict(&self, handler: impl Fn(&str)) -> Infallible {
        let (sender, mut clusters) = mpsc::unbounded_channel();
        lock(&self.state).followers.push(sender);
        while let Some(cluster) = clusters.recv().await {
            handler(&cluster);
        }
        std::future::pending().await
    }

    pub(super) fn set_verdicts(&self, verdicts: Verdicts) {
        let state = &mut *lock(&self.state);
        let old = &mut state.verdicts;
        if old.held.is_empty() && !verdicts.held.is_empty() {
            tracing::warn!(
                "most of the fleet is unreachable; Placements keep the clusters that they have"
            );
        }
        for cluster in old.differences(&verdicts) {
            state.followers.retain(|follower| follower.send(cluster.clone()).is_ok());
        }
        *old = verdicts;
    }

    fn history(&self, name: &str) -> History {
        lock(&self.state).histories.get(name).copied().unwrap_or_default()
    }
}

impl State {
    fn observe(&mut self, name: &str, old: Option<&ManagedCluster>, new: Option<&ManagedCluster>) {
        let Some(new) = new else {
            self.histories.remove(name);
            return;
        };
        let history = self.histories.entry(name.to_owned()).or_default();
        match new.conditions().status(AVAILABLE) {
            Some(ConditionStatus::True) => history.was_available = Some(true),
            Some(ConditionStatus::False) => history.was_available = Some(false),
            Some(ConditionStatus::Unknown) | None => {}
        }
        if old.is_some_and(is_denied) && !is_denied(new) {
            history.readmitted = Some(Instant::now());
        }
        let lost_at = old.and_then(unreachable_since);
        // In an outage, a cluster can go and return before it has been judged. It was held all the same.
        let is_outage = !self.verdicts.held.is_empty();
        let was_released = self.verdicts.released.get(name).copied() == lost_at;
        let was_held = is_recent(history.readmitted) || (is_outage && !was_released);
        let is_back = lost_at.is_some() && unreachable_since(new).is_none();
        if was_held && is_back {
            history.returned = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{from_value, json};
    use towline_api::cluster::UNREACHABLE_TAINT;

    use super::*;

    #[test]
    fn a_cluster_that_returns_in_an_outage_is_awaited_even_if_it_was_never_judged() {
        let lost_at = Timestamp::UNIX_EPOCH;
        let taint = json!({ "key": UNREACHABLE_TAINT, "effect": "NoSelect", "timeAdded": lost_at.to_string() });
        let gone = from_value(json!({ "metadata": {}, "spec": { "taints": [taint] } })).unwrap();
        for (held, released, is_awaited) in [
            (Some("a"), None, true),
            (Some("other"), None, true),
            (Some("other"), Some("a"), false),
            (None, None, false),
        ] {
            let verdicts = Verdicts {
                held: held.map(String::from).into_iter().collect(),
                released: released.map(|name| (name.to_owned(), lost_at)).into_iter().collect(),
                ..Verdicts::default()
            };
            let mut state = State { verdicts, ..State::default() };
            state.observe("a", Some(&gone), Some(&ManagedCluster::default()));
            assert_eq!(
                state.histories["a"].returned.is_some(),
                is_awaited,
                "{held:?} {released:?}"
            );
        }
    }
}
