//! The fleet at one moment, trouble first. `status` prints it and the dashboard draws it.
//!
//! ```text
//! Fleet (watches) ─► Facts ─► Overview
//! ```

mod cluster;
mod fleet;
mod presence;
mod rollout;
#[cfg(test)]
mod tests;
mod trouble;
mod work;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use self::fleet::Facts;
pub use self::{
    cluster::{Cluster, ClusterState},
    fleet::Fleet,
    presence::states,
    rollout::{Group, Placement, Rollout},
    trouble::{Subject, Trouble},
    work::{Work, WorkState},
};

pub(crate) use self::{cluster::is_late, presence::last_renewal, trouble::idle_hub};

/// How a state is coloured. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Tone {
    Bad,
    Warning,
    /// Nothing is known, or nothing is expected.
    Quiet,
    Busy,
    Good,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// What ages count from.
    pub time: Timestamp,
    pub troubles: Vec<Trouble>,
    pub routes: Vec<Route>,
    pub clusters: Vec<Cluster>,
    pub works: Tally<WorkState>,
    pub rollouts: Vec<Rollout>,
    pub placements: Vec<Placement>,
}

/// How many there are in each state.
pub type Tally<S> = BTreeMap<S, usize>;

pub fn tally<S: Ord>(states: impl IntoIterator<Item = S>) -> Tally<S> {
    let mut tally = Tally::new();
    states.into_iter().for_each(|state| *tally.entry(state).or_default() += 1);
    tally
}

/// `2 offline, 38 available`.
pub fn in_words<S: std::fmt::Debug>(tally: &Tally<S>) -> String {
    let parts = tally.iter().map(|(state, count)| format!("{count} {state:?}").to_lowercase());
    Some(parts.collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or("none".into())
}

/// The clusters that reach the hub in one way.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// A proxy's URL, `direct`, or `unknown` for agents that don't say.
    pub via: String,
    pub clusters: Tally<ClusterState>,
    pub last_heartbeat: Option<Timestamp>,
}

impl Route {
    /// A route is broken only if nobody answers by it.
    pub fn tone(&self) -> Tone {
        let states = || self.clusters.keys();
        match (states().any(|state| state.is_silent()), states().any(|state| state.is_heard())) {
            (true, false) => Tone::Bad,
            (true, true) => Tone::Warning,
            (false, true) => Tone::Good,
            (false, false) => Tone::Quiet,
        }
    }
}

impl Overview {
    fn of(facts: &Facts, time: Timestamp) -> Self {
        let mut clusters: Vec<_> =
            facts.clusters.iter().map(|cluster| Cluster::of(cluster, facts, time)).collect();
        let rollouts = rollout::rollouts(facts, &clusters);
        clusters.sort_by_key(|cluster| (cluster.tone(), cluster.state));
        let mut works = Tally::new();
        for (state, count) in clusters.iter().flat_map(|cluster| &cluster.work_counts) {
            *works.entry(*state).or_default() += count;
        }
        let mut overview = Self {
            routes: routes(&clusters),
            placements: rollout::placements(facts),
            troubles: Vec::new(),
            time,
            clusters,
            works,
            rollouts,
        };
        overview.troubles = trouble::of(&overview, facts);
        overview
    }

    pub fn cluster_counts(&self) -> Tally<ClusterState> {
        tally(self.clusters.iter().map(|cluster| cluster.state))
    }
}

fn routes(clusters: &[Cluster]) -> Vec<Route> {
    let mut by_proxy = BTreeMap::<&str, Vec<&Cluster>>::new();
    clusters.iter().for_each(|cluster| by_proxy.entry(cluster.via()).or_default().push(cluster));
    let route = |(via, clusters): (&str, Vec<&Cluster>)| Route {
        via: via.to_owned(),
        clusters: tally(clusters.iter().map(|cluster| cluster.state)),
        last_heartbeat: clusters.iter().filter_map(|cluster| cluster.last_heartbeat).max(),
    };
    let mut routes: Vec<_> = by_proxy.into_iter().map(route).collect();
    routes.sort_by_key(|route| {
        (route.tone() > Tone::Warning, route.tone() == Tone::Quiet, route.tone())
    });
    routes
}
