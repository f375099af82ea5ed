//! Which Placements a change concerns.

use towline_api::{
    cluster::ManagedCluster,
    placement::{Placement, PlacementSpec},
    room::FREE_CLAIM,
};
use towline_control::{Cache, Key, Queue};
use towline_schedule::placement;

use super::{Scheduler, decisions, expressions};

/// Queues the Placements that pass a test.
#[derive(Clone)]
pub(super) struct Waker {
    pub(super) queue: Queue<Key>,
    pub(super) placements: Cache<Placement>,
}

impl Waker {
    pub(super) fn wake(&self, concerns: impl Fn(&Key, &PlacementSpec) -> bool) {
        self.placements.each(|key, placement| {
            if concerns(key, &placement.spec) {
                self.queue.add(key.clone());
            }
        });
    }
}

impl Scheduler<'_> {
    pub(super) fn listen(&self) {
        let queue = self.waker.queue.clone();
        self.fleet.placements().on_change(move |key, old, new| {
            let outline = |placement: &Placement| {
                (
                    placement.metadata.uid.clone(),
                    placement.metadata.generation,
                    placement.is_scheduled_by_others(),
                )
            };
            if old.map(outline) != new.map(outline) {
                queue.add(key.clone());
            }
        });
        let (queue, writing) = (self.waker.queue.clone(), self.writing.clone());
        self.fleet.pages().cache.on_change(move |key, old, new| {
            // With a negative weight for Steady, each decision would overturn the last for ever.
            let placements =
                [old, new].into_iter().flatten().map(|page| decisions::placement_of(key, page));
            placements
                .filter(|placement| !towline_control::lock(&writing).contains(placement))
                .for_each(|placement| queue.add(placement));
        });
        let waker = self.waker.clone();
        self.fleet.clusters().on_change(move |_, old, new| {
            let has_news = old.zip(new).is_none_or(|(old, new)| !schedules_alike(old, new));
            waker.wake(|_, spec| {
                (has_news || expressions::are_used(spec))
                    && [old, new].into_iter().flatten().any(|cluster| may_select(spec, cluster))
            });
        });
        let (waker, bindings) = (self.waker.clone(), self.fleet.bindings().clone());
        self.fleet.sets().on_change(move |set, old, new| {
            if old.map(|set| &set.spec.cluster_selector)
                != new.map(|set| &set.spec.cluster_selector)
            {
                waker.wake(|key, _| bindings.get(&Key::new(&key.namespace, &set.name)).is_some());
            }
        });
        let waker = self.waker.clone();
        self.fleet.bindings().on_change(move |binding, old, new| {
            if old.is_none() || new.is_none() {
                waker.wake(|key, _| key.namespace == binding.namespace);
            }
        });
        let waker = self.waker.clone();
        self.scores.on_change(move |score, _, _| {
            let names_it = |spec: &PlacementSpec| {
                let mut add_ons = spec
                    .prioritizer_policy
                    .configurations
                    .iter()
                    .filter_map(|given| given.score_coordinate.add_on.as_ref());
                add_ons.any(|add_on| add_on.resource_name == score.name)
            };
            waker.wake(|_, spec| names_it(spec) || expressions::read_scores(spec));
        });
    }
}

fn schedules_alike(old: &ManagedCluster, new: &ManagedCluster) -> bool {
    let [old, new] = [old, new].map(|cluster| {
        let reported = cluster.status.as_ref().map(|status| {
            // Free capacity changes every few seconds, and is for propagation.
            let claims: Vec<_> =
                status.cluster_claims.iter().filter(|claim| claim.name != FREE_CLAIM).collect();
            (claims, &status.allocatable, &status.capacity)
        });
        (
            &cluster.metadata.labels,
            cluster.metadata.deletion_timestamp.is_some(),
            &cluster.spec.taints,
            reported,
        )
    });
    old == new
}

fn may_select(spec: &PlacementSpec, cluster: &ManagedCluster) -> bool {
    spec.predicates.is_empty()
        || spec.predicates.iter().any(|predicate| {
            placement::may_select(&predicate.required_cluster_selector.facts, cluster)
        })
}
