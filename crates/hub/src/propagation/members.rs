//! The clusters as policies see them, and the hub's request for their free capacity.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::json;
use towline_api::{Time, cluster::ManagedCluster, room::WANTED_ANNOTATION};
use towline_control::{Cache, Failure, Step, lock};
use towline_schedule::propagation::Member;

/// OCM's agent never answers.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct Members(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// In the order of their names.
    all: Arc<Vec<Member>>,
    /// The live clusters with no report, each with when it was asked.
    silent: BTreeMap<String, Option<Timestamp>>,
}

/// What a cluster's change means to the scheduler.
#[derive(PartialEq)]
pub(super) enum News {
    None,
    Room,
    Facts,
}

impl Members {
    pub(super) fn note(&self, name: &str, cluster: Option<&ManagedCluster>) -> News {
        let (mut state, new) = (lock(&self.0), cluster.map(Member::of));
        let asked = cluster
            .and_then(|cluster| cluster.annotations().get(WANTED_ANNOTATION))
            .map(|time| time.parse().unwrap_or_default());
        match new.as_ref().is_some_and(|member| member.free.is_none() && !member.is_down()) {
            true => state.silent.insert(name.to_owned(), asked),
            false => state.silent.remove(name),
        };
        let place = state.all.binary_search_by(|member| member.name.as_str().cmp(name));
        let old = place.ok().and_then(|index| state.all.get(index));
        let facts = |member: &Member| member.clone().without_room();
        let news = match () {
            () if old == new.as_ref() => return News::None,
            () if old.map(facts) == new.as_ref().map(facts) => News::Room,
            () => News::Facts,
        };
        let replaced = place.map_or_else(|index| index..index, |index| index..index + 1);
        Arc::make_mut(&mut state.all).splice(replaced, new);
        news
    }

    pub(super) fn all(&self) -> Arc<Vec<Member>> {
        lock(&self.0).all.clone()
    }

    /// Until when a first report may still come.
    pub(super) fn reports_due(&self, now: Timestamp) -> Option<Timestamp> {
        let due = |asked: &Option<Timestamp>| {
            asked.filter(|asked| *asked <= now).unwrap_or(now).checked_add(PATIENCE).ok()
        };
        lock(&self.0).silent.values().filter_map(due).max()
    }
}

/// Asks every cluster for its free capacity, or withdraws that.
pub(super) async fn ask(clusters: &Cache<ManagedCluster>, is_wanted: bool) -> Result<(), Failure> {
    let mut outcome = Ok(());
    for cluster in clusters
        .values()
        .iter()
        .filter(|cluster| cluster.annotations().contains_key(WANTED_ANNOTATION) != is_wanted)
    {
        let patch = json!({ "metadata": { "annotations": { WANTED_ANNOTATION: is_wanted.then(|| Time::from(Timestamp::now())) } } });
        outcome = outcome.and(
            clusters
                .patch(cluster, patch)
                .await
                .map(drop)
                .step(format_args!("annotate cluster {}", cluster.name_any())),
        );
    }
    outcome
}
