//! Which of the hub's works name an object, known from the moment that they arrive. It lets an
//! object pass from one work to another without being deleted in between.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use towline_api::work::ManifestWork;
use towline_control::{Cache, Key, lock};

/// An object's name, kind and namespace, and the name of a work that lists it.
type Listing = (String, String, String, String);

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
