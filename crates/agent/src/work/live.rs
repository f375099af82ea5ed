//! Watches on the objects that works name. What we write is watched by our label, so memory
//! follows what we manage and not what the cluster holds.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use kube::Client;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use towline_api::work_status::AppliedResource;
use towline_connect::RequestError;
use towline_control::{Cache, Health, Key, Objects, Queue, Scope, lock};

use super::{WorkId, desired::MANAGED_LABEL, schema::SchemaSource};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Source {
    group: String,
    version: String,
    plural: String,
    /// For an object that we only read, and so cannot label.
    single: Option<Key>,
}

impl Source {
    pub(super) fn of(entry: &AppliedResource, by_name: bool) -> (Self, Key) {
        let key = Key::new(&entry.namespace, &entry.name);
        let AppliedResource { group, version, resource: plural, .. } = entry.clone();
        (Self { group, version, plural, single: by_name.then(|| key.clone()) }, key)
    }
}

const FIRST_LIST_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// Which works to wake for which object.
type Followers = Arc<Mutex<BTreeSet<(Key, WorkId)>>>;

pub(super) struct Watch {
    /// Each object as JSON text, which is several times smaller than a tree.
    cache: Cache<Box<str>>,
    by_name: bool,
    followers: Followers,
    /// Followed objects that were deleted before our eyes, as they last were.
    departed: Arc<Mutex<HashMap<Key, Box<str>>>>,
    pub(super) schema: SchemaSource,
    _on_health: AbortOnDropHandle<()>,
}

pub(super) enum Seen {
    Present(Value),
    /// Or without our label.
    Absent,
    /// The watch doesn't work, for this reason.
    Unwatched(RequestError),
}

pub(super) struct Watches {
    client: Client,
    queue: Queue<WorkId>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    watches: HashMap<Source, Arc<Watch>>,
    followed: HashMap<WorkId, Vec<(Source, Key)>>,
}

impl Watches {
    pub(super) fn new(client: &Client, queue: &Queue<WorkId>) -> Self {
        Self { client: client.clone(), queue: queue.clone(), state: Mutex::default() }
    }

    /// Sets the objects whose changes wake a work. A watch that nobody follows any more stops.
    pub(super) fn follow(&self, work: &WorkId, objects: impl IntoIterator<Item = (Source, Key)>) {
        let (mut state, objects) = (lock(&self.state), objects.into_iter().collect::<Vec<_>>());
        let before = state.followed.remove(work).unwrap_or_default();
        if before != objects {
            for (source, key) in &before {
                state
                    .watches
                    .get(source)
                    .map(|watch| lock(&watch.followers).remove(&(key.clone(), work.clone())));
            }
            for (source, key) in &objects {
                let watch =
                    state.watches.entry(source.clone()).or_insert_with(|| self.start(source));
                lock(&watch.followers).insert((key.clone(), work.clone()));
            }
            for (source, key) in &before {
                if let Some(watch) = state.watches.get(source)
                    && followers_of(&lock(&watch.followers), key).next().is_none()
                {
                    lock(&watch.departed).remove(key);
                }
                if state.watches.get(source).is_some_and(|watch| lock(&watch.followers).is_empty())
                {
                    state.watches.remove(source);
                }
            }
        }
        if !objects.is_empty() {
            state.followed.insert(work.clone(), objects);
        }
    }

    pub(super) fn get(&self, source: &Source) -> Arc<Watch> {
        lock(&self.state).watches.get(source).cloned().unwrap_or_else(|| self.start(source))
    }

    fn start(&self, source: &Source) -> Arc<Watch> {
        let objects = Objects::new(&self.client, &source.group, &source.version, &source.plural);
        let scope = source
            .single
            .as_ref()
            .map_or_else(|| Scope::labels(format!("{MANAGED_LABEL}=true")), Scope::named);
        let cache = Cache::start(objects, scope, |mut object| {
            // Lists leave them out and events have them, which must not look like a change.
            object.as_object_mut()?.retain(|field, _| field != "apiVersion" && field != "kind");
            Some(object.to_string().into_boxed_str())
        });
        let followers = Followers::default();
        let departed = Arc::<Mutex<HashMap<_, _>>>::default();
        let (all, queue, gone, health) =
            (followers.clone(), self.queue.clone(), departed.clone(), cache.health());
        cache.on_change(move |key, old, new| {
            let all = lock(&all);
            // After a break in the watch, the last version that we saw may not be the last.
            let is_unbroken = matches!(*health.borrow(), Health::Live { .. });
            let is_followed = followers_of(&all, key).next().is_some();
            match old.filter(|_| new.is_none() && is_unbroken && is_followed) {
                Some(last) => lock(&gone).insert(key.clone(), last.clone()),
                None => lock(&gone).remove(key),
            };
            followers_of(&all, key).for_each(|work| queue.add(work.clone()));
        });
        let (all, queue) = (followers.clone(), self.queue.clone());
        let schema = SchemaSource::new(&self.client, move || {
            lock(&all).iter().for_each(|(_, work)| queue.add(work.clone()))
        });
        let (all, queue, mut health) = (followers.clone(), self.queue.clone(), cache.health());
        let on_health = tokio::spawn(async move {
            let mut was_failing = false;
            while health.changed().await.is_ok() {
                let is_failing = matches!(*health.borrow_and_update(), Health::Failing(_));
                if std::mem::replace(&mut was_failing, is_failing) != is_failing {
                    lock(&all).iter().for_each(|(_, work)| queue.add(work.clone()));
                }
            }
        });
        Arc::new(Watch {
            cache,
            by_name: source.single.is_some(),
            followers,
            departed,
            schema,
            _on_health: AbortOnDropHandle::new(on_health),
        })
    }
}

fn followers_of<'a>(
    all: &'a BTreeSet<(Key, WorkId)>,
    object: &'a Key,
) -> impl Iterator<Item = &'a WorkId> {
    let first = (object.clone(), WorkId { hub_hash: String::new(), name: String::new() });
    all.range(first..).take_while(move |(key, _)| key == object).map(|(_, work)| work)
}

impl Watch {
    /// An object that is gone, as it last was. Nothing if the watch did not see it go.
    pub(super) fn last_seen(&self, key: &Key) -> Option<Value> {
        serde_json::from_str(lock(&self.departed).get(key)?).ok()
    }

    pub(super) fn objects(&self) -> &Objects {
        self.cache.objects()
    }

    pub(super) async fn look(&self, key: &Key) -> Seen {
        if timeout(FIRST_LIST_PATIENCE, self.cache.is_current()).await.is_err() {
            return Seen::Unwatched(RequestError::Other(
                "the first list is still under way".into(),
            ));
        }
        if let Health::Failing(error) = &*self.cache.health().borrow() {
            return Seen::Unwatched(error.clone());
        }
        self.cache
            .get(key)
            .and_then(|text| serde_json::from_str(&text).ok())
            .map_or(Seen::Absent, Seen::Present)
    }

    /// Takes in the answer to a write, so that the next pass doesn't repeat it.
    pub(super) fn absorb(&self, object: &Value) {
        if self.by_name || towline_control::json::label(object, MANAGED_LABEL) == Some("true") {
            self.cache.absorb(object.clone());
        }
    }
}
