//! Follows a draft's moves between clusters, and says what they wait for.

use std::collections::BTreeSet;

use serde_json::json;
use towline_control::json;
use towline_schedule::propagation::{
    Shares, failover, find,
    moves::{self, Change, Move},
    workload,
};

use super::{copies::Copy, draft::Draft};

const MAX_NAMED: usize = 5;

impl Draft<'_> {
    /// Takes up the remembered move, and any that began outside this hub's scheduler.
    pub(super) fn resume_move(&mut self) {
        let shares = self.shares();
        if !self.moves_gracefully() {
            self.memory.moving = Move::default();
        } else if self.scene.binding.is_none() {
            self.memory.moving = Move::unknown(&shares, self.scene.now);
        } else if self.memory.shares_digest != self.shares_digest() {
            // Another scheduler or a person wrote the clusters, so only the works tell the old ones.
            let works = self.scene.works.iter().filter(|(_, work)| !work.is_terminating);
            let sent = works
                .map(|(cluster, work)| (cluster.clone(), work.note.replicas.max(0).unsigned_abs()))
                .collect();
            let now = self.scene.now;
            let change = Change { old: &sent, new: &shares, is_scale_down: true, now };
            self.memory.moving.record(&change);
        }
        self.memory.moving.limit(workload::replicas(self.scene.template).unwrap_or(0));
    }

    /// To be called before the binding gets the new shares.
    pub(super) fn record_move(&mut self, new: &Shares) {
        if !self.moves_gracefully() {
            return;
        }
        let total = self.binding.spec.replicas;
        let is_scale_down = self.scene.binding.is_some_and(|stored| total < stored.spec.replicas);
        let old = self.shares();
        self.memory.moving.record(&Change { old: &old, new, is_scale_down, now: self.scene.now });
        self.memory.moving.limit(total.unsigned_abs());
    }

    pub(super) fn observe_move(&mut self, copies: &[Copy<'_>]) {
        let scene = self.scene;
        self.memory.moving.release(|cluster| {
            find(scene.members, cluster).is_none()
                || scene.works.get(cluster).is_none_or(|work| work.is_terminating)
        });
        let ready: BTreeSet<_> =
            copies.iter().filter(|copy| copy.is_ready()).map(|copy| &*copy.cluster).collect();
        let shares = self.shares();
        self.memory.moving.observe(&shares, |cluster| ready.contains(cluster));
    }

    /// Stands for the binding's clusters. It is empty for an object that only follows others.
    pub(super) fn shares_digest(&self) -> String {
        match self.binding.spec.placement {
            Some(_) => json::digest(&json!(self.shares())),
            None => String::new(),
        }
    }

    /// An object that holds data stays on its old cluster in any case.
    fn moves_gracefully(&self) -> bool {
        let spec = &self.binding.spec;
        spec.placement.is_some()
            && !moves::is_direct(&spec.failover)
            && !workload::holds_data(self.scene.template)
    }

    /// A sentence on the old replicas that stay, and the clusters that they wait for.
    pub(super) fn describe_move(&self, copies: &[Copy<'_>]) -> Option<String> {
        let moving = &self.memory.moving;
        let shares = self.shares();
        let tasks = self.binding.spec.graceful_eviction_tasks.iter();
        let evicted: Vec<_> = tasks
            .filter(|task| !failover::is_direct(task) && task.suppress_deletion.is_none())
            .map(|task| &task.from_cluster)
            .collect();
        // An eviction waits for every cluster, and any other move for those that gain.
        let is_awaited = |copy: &&Copy<'_>| {
            copy.is_own && !copy.is_ready() && (!evicted.is_empty() || moving.awaits(&copy.cluster))
        };
        let awaited = list(copies.iter().filter(is_awaited).map(|copy| &copy.cluster))?;
        let old = list(moving.surplus(&shares).chain(evicted))?;
        Some(format!("What it had on {old} stays until it is healthy on {awaited}."))
    }
}

/// Nothing for no cluster.
fn list<'a>(clusters: impl Iterator<Item = &'a String>) -> Option<String> {
    let all: BTreeSet<_> = clusters.map(String::as_str).collect();
    let named = all.iter().copied().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    match all.len() {
        0 => None,
        1..=MAX_NAMED => Some(named),
        count => Some(format!("{named} and {} more", count - MAX_NAMED)),
    }
}
