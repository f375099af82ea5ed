//! Watches on the kinds that are propagated, each for as long as something needs it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use kube::Client;
use serde_json::Value;
use towline_connect::RequestError;
use towline_control::{
    Cache, Health, Key, Scope,
    discovery::{self, Served},
    json, lock,
};

use super::{
    defaulted,
    id::{GroupKind, TemplateId},
    queue::TemplateQueue,
};

#[derive(Clone)]
pub(super) struct Templates {
    kinds: Arc<Mutex<HashMap<GroupKind, KindState>>>,
    queue: TemplateQueue,
}

#[derive(Clone)]
pub(super) enum KindState {
    Watched(Arc<Watched>),
    NotServed,
    /// It could not be looked up.
    Unknown(RequestError),
}

pub(super) struct Watched {
    pub(super) served: Served,
    pub(super) cache: Cache<CachedTemplate>,
}

#[derive(PartialEq)]
pub(super) struct CachedTemplate {
    /// JSON text is several times smaller than a tree.
    text: Box<str>,
    /// It leaves out the status and the resource version.
    digest: String,
    status_writer: Option<String>,
}

pub(super) struct StoredTemplate {
    pub(super) watched: Arc<Watched>,
    pub(super) object: Value,
    /// Another controller of the hub's cluster that writes its status.
    pub(super) status_writer: Option<String>,
}

/// How the hub's API server serves each of these kinds, if it does.
pub(super) async fn look_up<'k>(
    client: &Client,
    kinds: &[&'k GroupKind],
) -> BTreeMap<&'k GroupKind, Result<Option<Served>, RequestError>> {
    if kinds.is_empty() {
        return BTreeMap::new();
    }
    let groups = discovery::of_groups(client, &kinds.iter().map(|it| it.group()).collect()).await;
    let find = |kind: &GroupKind| {
        let all = groups.as_ref().map_err(Clone::clone)?;
        let served = all.get(kind.group()).map(Result::as_ref).transpose().map_err(Clone::clone)?;
        Ok(kind.find_in(served.into_iter().flatten()).cloned())
    };
    kinds.iter().map(|&kind| (kind, find(kind))).collect()
}

impl Templates {
    pub(super) fn new(queue: &TemplateQueue) -> Self {
        Self { kinds: Arc::default(), queue: queue.clone() }
    }

    pub(super) fn state(&self, kind: &GroupKind) -> Option<KindState> {
        lock(&self.kinds).get(kind).cloned()
    }

    /// Queues the objects of a kind that pass a test. With no kind, it tries those of all kinds.
    pub(super) fn replan(&self, only: Option<&GroupKind>, is_concerned: impl Fn(&Key) -> bool) {
        for (kind, state) in lock(&self.kinds).iter() {
            if let KindState::Watched(watched) = state
                && only.is_none_or(|only| only == kind)
            {
                watched.cache.each(|key, _| {
                    if is_concerned(key) {
                        self.queue.replan(TemplateId::new(kind, key));
                    }
                });
            }
        }
    }

    /// Watches these kinds and no others. Says whether all of them are served.
    pub(super) async fn watch_only(&self, client: &Client, wanted: BTreeSet<GroupKind>) -> bool {
        lock(&self.kinds).retain(|kind, _| wanted.contains(kind));
        let missing: Vec<_> = wanted.iter().filter(|kind| !self.is_watched(kind)).collect();
        for (kind, found) in look_up(client, &missing).await {
            let state = match found {
                Ok(Some(served)) => KindState::Watched(self.watch(client, kind, served)),
                Ok(None) => KindState::NotServed,
                Err(error) => KindState::Unknown(error),
            };
            lock(&self.kinds).insert(kind.clone(), state);
        }
        missing.into_iter().all(|kind| self.is_watched(kind))
    }

    fn is_watched(&self, kind: &GroupKind) -> bool {
        let Some(KindState::Watched(watched)) = self.state(kind) else { return false };
        !matches!(&*watched.cache.health().borrow(), Health::Failing(error) if error.is_not_found())
    }

    fn watch(&self, client: &Client, kind: &GroupKind, served: Served) -> Arc<Watched> {
        let scope = Scope { with_managers: true, ..Scope::default() };
        let cache = Cache::start(served.objects(client), scope, CachedTemplate::read);
        let queue = self.queue.clone();
        let kind = kind.clone();
        cache.on_change(move |key, old, new| {
            let id = TemplateId::new(&kind, key);
            match old.zip(new) {
                Some((old, new)) if old.digest == new.digest => queue.report(id, None),
                _ => queue.replan(id),
            }
        });
        Arc::new(Watched { served, cache })
    }
}

impl Watched {
    pub(super) fn get(self: &Arc<Self>, key: &Key) -> Option<StoredTemplate> {
        let cached = self.cache.get(key)?;
        Some(StoredTemplate {
            watched: self.clone(),
            object: self.served.typed(serde_json::from_str(&cached.text).unwrap_or_default()),
            status_writer: cached.status_writer.clone(),
        })
    }
}

impl CachedTemplate {
    fn read(mut object: Value) -> Option<Self> {
        let managers =
            json::map_at(&mut object, &["metadata"]).remove("managedFields").unwrap_or_default();
        let status_writer = (json::items(&managers).iter())
            .filter(|entry| entry["subresource"] == "status")
            .filter_map(|entry| entry["manager"].as_str())
            .find(|name| !["towline", "karmada-controller-manager"].contains(name));
        defaulted::summarise(&mut object, &managers);
        // Lists leave them out and events have them, which must not look like a change.
        object.as_object_mut()?.retain(|field, _| field != "apiVersion" && field != "kind");
        let text = object.to_string().into();
        object.as_object_mut()?.remove("status");
        json::map_at(&mut object, &["metadata"]).remove("resourceVersion");
        let digest = json::sha256_hex(object.to_string());
        Some(Self { text, digest, status_writer: status_writer.map(str::to_owned) })
    }
}
