//! Times each new version of a work, from its arrival until it is applied.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use kube::ResourceExt;
use tokio::time::Instant;
use towline_api::{work::ManifestWork, work_status::APPLIED};
use towline_control::{Cache, lock, vitals};

pub(super) fn time(works: &Cache<ManifestWork>) {
    let waiting = Arc::<Mutex<HashMap<String, Instant>>>::default();
    works.on_change(move |key, old, new| {
        let mut waiting = lock(&waiting);
        match new.filter(|work| work.metadata.deletion_timestamp.is_none()) {
            None => drop(waiting.remove(&key.name)),
            Some(work) if is_applied(work) => waiting
                .remove(&key.name)
                .into_iter()
                .for_each(|at| vitals::note_delivery(at.elapsed())),
            Some(work)
                if old.is_none_or(|old| old.metadata.generation != work.metadata.generation) =>
            {
                waiting.insert(work.name_any(), Instant::now());
            }
            Some(_) => {}
        }
        vitals::set_unapplied(waiting.len());
    });
}

fn is_applied(work: &ManifestWork) -> bool {
    let applied = work.status.as_ref().and_then(|status| status.conditions.get(APPLIED));
    applied.is_some_and(|applied| {
        applied.status == true.into() && applied.observed_generation == work.metadata.generation
    })
}
