use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::{Arc, Mutex},
};

use crate::{Cache, Key, lock};

/// A cache whose objects can be found by what they belong to, without a look at all the others.
pub struct Indexed<G, T> {
    pub cache: Cache<T>,
    groups: Arc<Mutex<HashMap<G, BTreeSet<Key>>>>,
}

impl<G: Eq + Hash + Send + 'static, T: PartialEq + Send + Sync + 'static> Indexed<G, T> {
    pub fn new(cache: Cache<T>, group_of: fn(&Key, &T) -> G) -> Self {
        let groups = Arc::<Mutex<HashMap<G, BTreeSet<Key>>>>::default();
        let index = groups.clone();
        cache.on_change(move |key, old, new| {
            let ([old, new], mut index) =
                ([old, new].map(|object| object.map(|object| group_of(key, object))), lock(&index));
            if let Some(group) = old.as_ref().filter(|_| old != new)
                && index.get_mut(group).is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                index.remove(group);
            }
            if let Some(group) = new.filter(|new| old.as_ref() != Some(new)) {
                index.entry(group).or_default().insert(key.clone());
            }
        });
        Self { cache, groups }
    }

    /// In the order of their keys.
    pub fn of(&self, group: &G) -> Vec<(Key, Arc<T>)> {
        let keys = lock(&self.groups).get(group).cloned().unwrap_or_default();
        keys.into_iter()
            .filter_map(|key| self.cache.get(&key).map(|object| (key, object)))
            .collect()
    }
}
