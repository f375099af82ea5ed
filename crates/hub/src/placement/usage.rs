//! Which clusters each Placement has. It is noted at the moment of the decision, so that Placements
//! that are decided together balance against each other.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use towline_control::Key;

#[derive(Default)]
pub(super) struct Usage {
    selections: HashMap<Key, Arc<BTreeSet<String>>>,
    counts: HashMap<String, u32>,
}

impl Usage {
    pub(super) fn of(&self, placement: &Key) -> Arc<BTreeSet<String>> {
        self.selections.get(placement).cloned().unwrap_or_default()
    }

    pub(super) fn set<'a>(&mut self, placement: &Key, clusters: impl Iterator<Item = &'a str>) {
        let (old, new): (_, BTreeSet<&str>) = (self.of(placement), clusters.collect());
        if old.iter().eq(new.iter().copied()) {
            return;
        }
        for cluster in old.iter() {
            if self
                .counts
                .get_mut(cluster)
                .is_some_and(|count| std::mem::replace(count, count.saturating_sub(1)) <= 1)
            {
                self.counts.remove(cluster);
            }
        }
        new.iter().for_each(|&cluster| *self.counts.entry(cluster.to_owned()).or_default() += 1);
        match new.is_empty() {
            true => self.selections.remove(placement),
            false => self
                .selections
                .insert(placement.clone(), Arc::new(new.into_iter().map(str::to_owned).collect())),
        };
    }

    /// By Placements besides the one that has `own`.
    pub(super) fn by_others(&self, cluster: &str, own: &BTreeSet<String>) -> u32 {
        self.counts
            .get(cluster)
            .map_or(0, |count| count.saturating_sub(own.contains(cluster).into()))
    }

    pub(super) fn most_by_others(&self, own: &BTreeSet<String>) -> u32 {
        self.counts.keys().map(|cluster| self.by_others(cluster, own)).max().unwrap_or(0)
    }
}
