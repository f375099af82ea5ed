//! Which of the hub's works list an object, known from the moment that they arrive. It lets an
//! object pass from one work to another without being deleted in between.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use towline_api::{
    application::{Application, StandIn},
    work::{Manifest, ManifestWork},
};
use towline_control::{Cache, Key, lock};

use crate::work_id::WorkId;

#[derive(Clone)]
pub(crate) struct WorksByObject {
    hub_hash: String,
    index: Arc<Mutex<Index>>,
}

#[derive(Default)]
struct Index {
    listings: BTreeMap<Listing, Source>,
    /// The works that hold an application, and whether its objects are among the listings.
    applications: BTreeMap<String, bool>,
}

/// Where a work's manifest for an object is.
#[derive(Clone)]
pub(crate) enum Source {
    /// At this place in the work. A copy would outlive the cached work that it came from.
    InWork(usize),
    Application(Manifest),
}

/// The order of the fields lets `find` read one range.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Listing {
    name: String,
    kind: String,
    namespace: String,
    work: String,
}

impl WorksByObject {
    pub(crate) fn new(works: &Cache<ManifestWork>, hub_hash: &str) -> Self {
        let by_object = Self { hub_hash: hub_hash.to_owned(), index: Arc::default() };
        let index = by_object.index.clone();
        works.on_change(move |key, old, new| {
            let [old, new] =
                [old, new].map(|work| work.map_or(&[][..], |work| &work.spec.workload.manifests));
            if old != new {
                lock(&index).replace(&key.name, old, new);
            }
        });
        by_object
    }

    /// Lists the objects of an application, once they are known.
    pub(crate) fn set_expanded(&self, work: &str, manifests: &[Manifest]) {
        let mut index = lock(&self.index);
        if let Some(is_listed) = index.applications.get_mut(work) {
            *is_listed = true;
            index.listings.retain(|listing, _| listing.work != work);
            index
                .listings
                .extend(listings(work, manifests, |_, it| Source::Application(it.clone())));
        }
    }

    /// The applications that may list any object, since they have not been read.
    pub(crate) fn unread_applications(&self) -> Vec<WorkId> {
        let index = lock(&self.index);
        let unread = index.applications.iter().filter(|(_, is_listed)| !**is_listed);
        unread.map(|(name, _)| WorkId::new(&self.hub_hash, name)).collect()
    }

    pub(crate) fn find(&self, kind: &str, object: &Key) -> Vec<WorkId> {
        self.find_manifests(kind, object).into_iter().map(|(id, _)| id).collect()
    }

    /// An object with no namespace matches whatever namespace its manifest gives.
    pub(crate) fn find_manifests(&self, kind: &str, object: &Key) -> Vec<(WorkId, Source)> {
        let first =
            Listing { name: object.name.clone(), kind: kind.to_owned(), ..Listing::default() };
        lock(&self.index)
            .listings
            .range(first..)
            .take_while(|(listing, _)| listing.name == object.name && listing.kind == kind)
            .filter(|(listing, _)| {
                listing.namespace == object.namespace || object.namespace.is_empty()
            })
            .map(|(listing, source)| (WorkId::new(&self.hub_hash, &listing.work), source.clone()))
            .collect()
    }
}

impl Index {
    fn replace(&mut self, work: &str, old: &[Manifest], new: &[Manifest]) {
        if matches!(new, [only] if Application::is(only)) {
            // Its earlier objects stay listed, as they stay on the cluster, until the new ones are read.
            self.applications.insert(work.to_owned(), false);
            return;
        }
        if self.applications.remove(work).is_some() {
            self.listings.retain(|listing, _| listing.work != work);
        }
        let in_work = |place, _: &Manifest| Source::InWork(place);
        for (listing, _) in listings(work, old, in_work) {
            self.listings.remove(&listing);
        }
        self.listings.extend(listings(work, new, in_work));
    }
}

fn listings(
    work: &str,
    manifests: &[Manifest],
    source: impl Fn(usize, &Manifest) -> Source,
) -> impl Iterator<Item = (Listing, Source)> {
    manifests.iter().enumerate().filter_map(move |(place, manifest)| {
        let object = manifest.parse().ok()?;
        let Key { namespace, name } = Key::of_json(&object);
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        Some((Listing { name, kind, namespace, work: work.to_owned() }, source(place, manifest)))
    })
}
