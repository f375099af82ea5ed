//! Watches on the kinds that are propagated, each for as long as something needs it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use kube::Client;
use serde_json::{Value, json};
use towline_control::{
    Cache, Health, Key, Queue, Scope,
    discovery::{self, Served},
    json, lock,
};
use towline_kinds::defaults;

use super::id::{GroupKind, TemplateId};

/// In a cached template's metadata: what `managedFields`, which are large, say was defaulted.
pub(super) const DEFAULTED: &str = "towline.dev/defaulted";

/// JSON Pointers to the defaulted fields, and the node ports that a file states.
pub(super) fn read_managers(template: &Value, managers: &Value) -> (Vec<String>, Vec<i64>) {
    (defaults::find(template, managers), defaults::stated_node_ports(template, managers))
}

#[derive(PartialEq)]
pub(super) struct Template {
    /// JSON, which is several times smaller than a tree.
    text: Box<str>,
    /// Another controller of the hub's cluster that writes its status.
    pub(super) status_writer: Option<String>,
}

impl Template {
    fn read(mut object: Value) -> Option<Self> {
        let managers =
            json::map_at(&mut object, &["metadata"]).remove("managedFields").unwrap_or_default();
        let of_status =
            json::items(&managers).iter().filter(|entry| entry["subresource"] == "status");
        let is_another = |name: &&str| !["towline", "karmada-controller-manager"].contains(name);
        let status_writer = of_status
            .filter_map(|entry| entry["manager"].as_str())
            .find(is_another)
            .map(str::to_owned);
        object["metadata"][DEFAULTED] = json!(read_managers(&object, &managers));
        // Lists leave them out and events have them, which must not look like a change.
        object.as_object_mut()?.retain(|field, _| field != "apiVersion" && field != "kind");
        Some(Self { text: object.to_string().into(), status_writer })
    }
}

pub(super) struct Watched {
    pub(super) served: Served,
    pub(super) cache: Cache<Template>,
}

impl Watched {
    pub(super) fn object(&self, template: &Template) -> Value {
        self.served.typed(serde_json::from_str(&template.text).unwrap_or_default())
    }
}

#[derive(Clone)]
pub(super) enum Standing {
    Watched(Arc<Watched>),
    NotServed,
    /// With the reason.
    Unknown(String),
}

#[derive(Clone)]
pub(super) struct Templates {
    kinds: Arc<Mutex<HashMap<GroupKind, Standing>>>,
    queue: Queue<TemplateId>,
}

impl Templates {
    pub(super) fn new(queue: &Queue<TemplateId>) -> Self {
        let kinds = Arc::<Mutex<HashMap<GroupKind, Standing>>>::default();
        // Weak, since the watches that `kinds` holds hold the queue.
        let known = Arc::downgrade(&kinds);
        queue.set_object_of(move |id| match lock(&*known.upgrade()?).get(&id.kind)? {
            Standing::Watched(watched) => Some((watched.cache.objects().clone(), id.key())),
            _ => None,
        });
        Self { kinds, queue: queue.clone() }
    }

    pub(super) fn standing(&self, kind: &GroupKind) -> Option<Standing> {
        lock(&self.kinds).get(kind).cloned()
    }

    /// Queues the objects of a kind that pass a test. With no kind, of all kinds.
    pub(super) fn wake(&self, kind: Option<&GroupKind>, concerns: impl Fn(&Key) -> bool) {
        for (kind, standing) in
            lock(&self.kinds).iter().filter(|(other, _)| kind.is_none_or(|kind| kind == *other))
        {
            if let Standing::Watched(watched) = standing {
                watched.cache.each(|key, _| {
                    if concerns(key) {
                        self.queue.add(TemplateId::new(kind, key));
                    }
                });
            }
        }
    }

    /// Watches these kinds and no others. Says whether all of them are served.
    pub(super) async fn follow(&self, client: &Client, wanted: BTreeSet<GroupKind>) -> bool {
        lock(&self.kinds).retain(|kind, _| wanted.contains(kind));
        let is_gone =
            |health: &Health| matches!(health, Health::Failing(error) if error.is_not_found());
        let is_watched = |kind: &GroupKind| matches!(self.standing(kind), Some(Standing::Watched(watched)) if !is_gone(&watched.cache.health().borrow()));
        let open: Vec<_> = wanted.iter().filter(|kind| !is_watched(kind)).collect();
        if open.is_empty() {
            return true;
        }
        let groups =
            discovery::of_groups(client, &open.iter().map(|kind| &*kind.0).collect()).await;
        for kind in &open {
            let standing = match groups
                .as_ref()
                .and_then(|groups| groups.get(&kind.0).map(Result::as_ref).transpose())
            {
                Err(error) => Standing::Unknown(error.to_string()),
                Ok(all) => match all
                    .into_iter()
                    .flatten()
                    .find(|served| served.kind == kind.1 && served.can_be_watched)
                {
                    Some(served) => {
                        Standing::Watched(Arc::new(self.watch(client, kind, served.clone())))
                    }
                    None => Standing::NotServed,
                },
            };
            lock(&self.kinds).insert((*kind).clone(), standing);
        }
        open.into_iter().all(is_watched)
    }

    fn watch(&self, client: &Client, kind: &GroupKind, served: Served) -> Watched {
        let cache = Cache::start(
            served.objects(client),
            Scope { with_managers: true, ..Scope::default() },
            Template::read,
        );
        let (queue, kind) = (self.queue.clone(), kind.clone());
        cache.on_change(move |key, _, _| queue.add(TemplateId::new(&kind, key)));
        Watched { served, cache }
    }
}
