//! Follows a template's moves between clusters, and says what they wait for.

use std::collections::BTreeSet;

use serde_json::json;
use towline_control::json;
use towline_schedule::propagation::{
    Shares, failover, find,
    moves::{self, Change, Move},
    workload,
};

use super::{binding::BindingPlan, targets::ClusterTarget};
use crate::cluster_list;

impl BindingPlan<'_> {
    /// Takes up the remembered move, and any that began outside this hub's scheduler.
    pub(super) fn resume_move(&mut self) {
        let shares = self.shares();
        if !self.moves_gracefully() {
            self.memory.moving = Move::default();
        } else if self.snapshot.binding.is_none() {
            self.memory.moving = Move::unknown(&shares, self.snapshot.now);
        } else if self.memory.shares_digest != self.shares_digest() {
            // Another scheduler or a person wrote the clusters, so only the works tell the old ones.
            let works = self.snapshot.live_works();
            let sent = works
                .map(|(cluster, work)| (cluster.clone(), work.note.replicas.max(0).unsigned_abs()))
                .collect();
            let now = self.snapshot.now;
            let change = Change { old: &sent, new: &shares, is_scale_down: true, now };
            self.memory.moving.record(&change);
        }
        self.memory.moving.limit(self.workload.replicas.unwrap_or(u32::MAX));
    }

    /// To be called before the binding gets the new shares.
    pub(super) fn record_move(&mut self, new: &Shares) {
        if !self.moves_gracefully() {
            return;
        }
        let total = self.object.spec.replicas;
        let is_scale_down =
            self.snapshot.binding.is_some_and(|stored| total < stored.spec.replicas);
        let old = self.shares();
        self.memory.moving.record(&Change {
            old: &old,
            new,
            is_scale_down,
            now: self.snapshot.now,
        });
        self.memory.moving.limit(total.unsigned_abs());
    }

    pub(super) fn observe_move(&mut self, targets: &[ClusterTarget]) {
        let snapshot = self.snapshot;
        self.memory.moving.release(|cluster| {
            find(snapshot.members, cluster).is_none()
                || snapshot.works.get(cluster).is_none_or(|work| work.meta.is_terminating)
        });
        let ready: BTreeSet<_> = targets
            .iter()
            .filter(|target| target.is_ready())
            .map(|target| &*target.cluster)
            .collect();
        let shares = self.shares();
        self.memory.moving.observe(&shares, |cluster| ready.contains(cluster));
    }

    /// Stands for the binding's clusters. It is empty for an object that only follows others.
    pub(super) fn shares_digest(&self) -> String {
        match self.object.spec.placement {
            Some(_) => json::digest(&json!(self.shares())),
            None => String::new(),
        }
    }

    /// An object that holds data stays on its old cluster in any case.
    fn moves_gracefully(&self) -> bool {
        let spec = &self.object.spec;
        spec.placement.is_some()
            && !moves::is_direct(&spec.failover)
            && !workload::holds_data(self.snapshot.template)
    }

    /// A sentence on the old replicas that stay, and the clusters that they wait for.
    pub(super) fn describe_move(&self, targets: &[ClusterTarget]) -> Option<String> {
        let moving = &self.memory.moving;
        let shares = self.shares();
        let tasks = self.object.spec.graceful_eviction_tasks.iter();
        let evicted: Vec<_> = tasks
            .filter(|task| !failover::is_direct(task) && task.suppress_deletion.is_none())
            .map(|task| &task.from_cluster)
            .collect();
        // An eviction waits for every cluster, and any other move for those that gain.
        let is_awaited = |target: &&ClusterTarget| {
            target.is_own
                && !target.is_ready()
                && (!evicted.is_empty() || moving.awaits(&target.cluster))
        };
        let awaited = cluster_list::describe(
            targets.iter().filter(is_awaited).map(|target| &target.cluster),
        )?;
        let old = cluster_list::describe(moving.surplus(&shares).chain(evicted))?;
        Some(format!("What it had on {old} stays until it is healthy on {awaited}."))
    }
}
