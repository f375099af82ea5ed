//! One first list for several caches of a kind.
//!
//! An API server that lists from etcd decodes every object, whatever the label selector. Caches that
//! divide a large kind among them would otherwise each cost it a pass over all of it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::store::Entry;
use crate::{Key, Objects, Scope, lock, paging::Pager};

/// A cache's objects, and the version to watch from.
pub(super) type Share = (BTreeMap<Key, Entry>, String);
type Read = Box<dyn Fn(&RawValue) -> serde_json::Result<(Key, Entry)> + Send + Sync>;

/// The caches that start before its first page arrives are filled from it. Later ones list for
/// themselves, and so do all if it fails. Give it only to caches of one kind on one server.
#[derive(Clone)]
pub struct SharedList {
    /// Nothing once it takes no more members.
    members: Arc<Mutex<Option<Vec<Member>>>>,
}

struct Member {
    selector: Selector,
    read: Read,
    answer: oneshot::Sender<Share>,
}

/// Each label, and whether an object must have it or lack it.
#[derive(Debug, PartialEq)]
struct Selector(Vec<(String, bool)>);

#[derive(Deserialize)]
struct Labelled {
    metadata: Labels,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(default)]
    labels: BTreeMap<String, IgnoredAny>,
}

impl Default for SharedList {
    fn default() -> Self {
        Self { members: Arc::new(Mutex::new(Some(Vec::new()))) }
    }
}

impl SharedList {
    /// Nothing if the cache must list for itself.
    pub(super) async fn join(&self, objects: &Objects, scope: &Scope, read: Read) -> Option<Share> {
        let selector = Selector::of(scope)?;
        let (answer, share) = oneshot::channel();
        let is_first = {
            let mut members = lock(&self.members);
            let members = members.as_mut()?;
            members.push(Member { selector, read, answer });
            members.len() == 1
        };
        if is_first {
            // The others still need it if this cache is dropped.
            tokio::spawn(self.clone().fill_members(objects.clone()));
        }
        share.await.ok()
    }

    async fn fill_members(self, objects: Objects) {
        let close = || lock(&self.members).take().unwrap_or_default();
        let mut members = None;
        let read = |item: Box<RawValue>| {
            let Labelled { metadata } = serde_json::from_str(item.get())?;
            let all = members.get_or_insert_with(close).iter().enumerate();
            all.filter(|(_, member)| member.selector.matches(&metadata))
                .map(|(place, member)| Ok((place, (member.read)(&item)?)))
                .collect::<serde_json::Result<Vec<_>>>()
        };
        let listed = objects.list_pages(&mut Pager::default(), &Scope::default(), read).await;
        let members = members.unwrap_or_else(close);
        // Each member's own list reports the failure.
        let Ok((entries, version)) = listed else { return };

        let mut shares = Vec::from_iter(members.iter().map(|_| BTreeMap::new()));
        for (place, (key, entry)) in entries.into_iter().flatten() {
            shares[place].insert(key, entry);
        }
        for (member, entries) in members.into_iter().zip(shares) {
            _ = member.answer.send((entries, version.clone()));
        }
    }
}

impl Selector {
    /// Nothing if the scope asks for more than which labels an object has.
    fn of(scope: &Scope) -> Option<Self> {
        let term = |term: &str| {
            let label = term.strip_prefix('!').unwrap_or(term);
            let is_plain =
                label.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
            (is_plain && !label.is_empty()).then(|| (label.to_owned(), label == term))
        };
        let is_everywhere = scope.namespace.is_empty() && scope.fields.is_empty();
        let terms = scope.labels.split_terminator(',').map(term).collect::<Option<_>>()?;
        is_everywhere.then_some(Self(terms))
    }

    fn matches(&self, object: &Labels) -> bool {
        self.0.iter().all(|(label, is_wanted)| object.labels.contains_key(label) == *is_wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_needs_all_of_its_terms() {
        let object: Labels =
            serde_json::from_str(r#"{"labels": {"a.b/c": "", "d": "1"}}"#).unwrap();
        let matches = |labels| Selector::of(&Scope::labels(labels)).unwrap().matches(&object);
        assert_eq!(["", "a.b/c", "!e", "d,!e"].map(matches), [true; 4]);
        assert_eq!(["e", "!a.b/c", "d,e", "!e,!d"].map(matches), [false; 4]);
    }

    #[test]
    fn any_other_scope_is_left_to_the_server() {
        for labels in ["a=b", "a!=b", "a in (b,c)", "! a", "a,,b", "!"] {
            assert_eq!(Selector::of(&Scope::labels(labels)), None, "{labels}");
        }
        assert_eq!(Selector::of(&Scope::namespace("a")), None);
        assert_eq!(Selector::of(&Scope::named(&Key::global("a"))), None);
    }
}
