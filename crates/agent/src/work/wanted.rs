//! Which of the hub's works name an object, known from the moment that they arrive. It lets an
//! object pass from one work to another without being deleted in between.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    work::{ManifestWork, UpdateStrategyType},
    work_status::{APPLIED, AppliedResource},
};
use towline_control::{Cache, Key, lock};

use super::{Delivery, WorkId, desired::Owner, record, target};

/// An object's name, kind and namespace, and the name of a work that lists it.
type Listing = (String, String, String, String);

#[derive(Clone)]
pub(super) struct Wanted(Arc<Mutex<BTreeSet<Listing>>>);

impl Wanted {
    pub(super) fn index(works: &Cache<ManifestWork>) -> Self {
        let index = Arc::<Mutex<BTreeSet<Listing>>>::default();
        let shared = index.clone();
        works.on_change(move |key, old, new| {
            if old.map(|work| &work.spec.workload) != new.map(|work| &work.spec.workload) {
                let mut index = lock(&shared);
                for listing in listings(key, old) {
                    index.remove(&listing);
                }
                index.extend(listings(key, new));
            }
        });
        Self(index)
    }

    pub(super) fn works_listing(&self, kind: &str, object: &Key) -> Vec<String> {
        let first = (object.name.clone(), kind.to_owned(), String::new(), String::new());
        let index = lock(&self.0);
        (index.range(first..).take_while(|listing| listing.0 == object.name && listing.1 == kind))
            .filter(|listing| listing.2 == object.namespace || object.namespace.is_empty())
            .map(|listing| listing.3.clone())
            .collect()
    }
}

/// What other works want of an object that one work is letting go of.
pub(super) enum Claim {
    None,
    /// One lists it, and has yet to try to take it.
    Pending,
    /// One lists it and could not take it. With its owner, unless it would not delete it either.
    Heir(Option<Owner>),
}

impl Delivery<'_> {
    pub(super) fn claim_on(&self, from: &WorkId, entry: &AppliedResource, live: &Value) -> Claim {
        let (object, is_former_hub) = (entry.identifier(), from.hub_hash != self.hub_hash);
        let listing = self
            .wanted
            .works_listing(live["kind"].as_str().unwrap_or_default(), &Key::of_json(live));
        let mut claim = Claim::None;
        for name in listing.into_iter().filter(|name| is_former_hub || *name != from.name) {
            let work = self.works.get(&Key::new(self.cluster, &name));
            let Some(work) = work.filter(|work| work.metadata.deletion_timestamp.is_none()) else {
                continue;
            };
            let options = target::options(&work.spec, &object);
            let only_reads = options.strategy.type_ == UpdateStrategyType::ReadOnly;
            // A change of hub takes nothing that the new hub lists in any way.
            if only_reads && !is_former_hub {
                continue;
            }
            let is_final = |c: &Condition| {
                c.observed_generation == work.metadata.generation
                    && c.status != ConditionStatus::Unknown
            };
            if !work.conditions().get(APPLIED).is_some_and(is_final) {
                return Claim::Pending;
            }
            let record = self.record_of(&WorkId { hub_hash: self.hub_hash.clone(), name });
            if let Some(record) =
                record.filter(|record| record::entries(record).contains_key(&object))
            {
                // It is about to put its marks back.
                if !only_reads && work.conditions().is_true(APPLIED) {
                    return Claim::Pending;
                }
                claim =
                    Claim::Heir((!only_reads && !options.orphan).then(|| record::owner(&record)));
            }
        }
        claim
    }
}

fn listings(work: &Key, contents: Option<&ManifestWork>) -> impl Iterator<Item = Listing> {
    let manifests = contents.into_iter().flat_map(|work| &work.spec.workload.manifests);
    manifests.filter_map(|manifest| manifest.parse().ok()).map(|manifest| {
        let Key { namespace, name } = Key::of_json(&manifest);
        (
            name,
            manifest["kind"].as_str().unwrap_or_default().to_owned(),
            namespace,
            work.name.clone(),
        )
    })
}
