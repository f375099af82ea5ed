use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::{Arc, Mutex},
};

use crate::{Cache, Key, lock};

/// A cache whose objects can be found by what they belong to, without a look at all the others.
pub struct Indexed<G, T> {
    pub cache: Cache<T>,
    groups: Arc<Mutex<HashMap<G, Group>>>,
}

impl<G, T> Clone for Indexed<G, T> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), groups: self.groups.clone() }
    }
}

impl<G: Eq + Hash + Send + 'static, T: PartialEq + Send + Sync + 'static> Indexed<G, T> {
    pub fn new(cache: Cache<T>, group_of: fn(&Key, &T) -> G) -> Self {
        Self::under_each(cache, move |key, object| vec![group_of(key, object)])
    }

    pub fn under_each(
        cache: Cache<T>,
        groups_of: impl Fn(&Key, &T) -> Vec<G> + Send + Sync + 'static,
    ) -> Self {
        let groups = Arc::<Mutex<HashMap<G, Group>>>::default();
        let index = groups.clone();
        cache.on_change(move |key, old, new| {
            let [old, new] = [old, new]
                .map(|object| object.map(|object| groups_of(key, object)).unwrap_or_default());
            if old == new {
                return;
            }
            let mut index = lock(&index);
            for group in old {
                if let Some(rest) = index.remove(&group).and_then(|keys| keys.without(key)) {
                    index.insert(group, rest);
                }
            }
            for group in new {
                let keys = match index.remove(&group) {
                    Some(keys) => keys.with(key),
                    None => Group::One(key.clone()),
                };
                index.insert(group, keys);
            }
        });
        Self { cache, groups }
    }

    pub fn has(&self, group: &G) -> bool {
        lock(&self.groups).contains_key(group)
    }

    pub fn count(&self, group: &G) -> usize {
        lock(&self.groups).get(group).map_or(0, Group::len)
    }

    /// In the order of their keys.
    pub fn of(&self, group: &G) -> Vec<(Key, Arc<T>)> {
        let keys = lock(&self.groups).get(group).map(Group::keys).unwrap_or_default();
        keys.into_iter()
            .filter_map(|key| self.cache.get(&key).map(|object| (key, object)))
            .collect()
    }
}

/// Most groups have one object, and a set would take half a kilobyte for it.
enum Group {
    One(Key),
    Many(BTreeSet<Key>),
}

impl Group {
    fn with(self, key: &Key) -> Self {
        let mut keys = match self {
            Self::One(only) => BTreeSet::from([only]),
            Self::Many(keys) => keys,
        };
        keys.insert(key.clone());
        Self::Many(keys)
    }

    /// Nothing if no key is left.
    fn without(self, key: &Key) -> Option<Self> {
        match self {
            Self::One(only) => (only != *key).then_some(Self::One(only)),
            Self::Many(mut keys) => {
                keys.remove(key);
                (!keys.is_empty()).then_some(Self::Many(keys))
            }
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Many(keys) => keys.len(),
        }
    }

    fn keys(&self) -> Vec<Key> {
        match self {
            Self::One(only) => vec![only.clone()],
            Self::Many(keys) => keys.iter().cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_holds_each_key_once_and_ends_with_its_last() {
        let [a, b] = ["a", "b"].map(Key::global);
        let both = Group::One(b.clone()).with(&a).with(&b);
        assert_eq!(both.keys(), [a.clone(), b.clone()]);
        let rest = both.without(&a).unwrap();
        assert_eq!(rest.len(), 1);
        assert!(rest.without(&b).is_none());
        assert!(Group::One(a.clone()).without(&b).unwrap().without(&a).is_none());
    }
}
