//! Brings a cache's contents up to a version from which it can watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::value::RawValue;
use tokio::time::Instant;
use towline_connect::RequestError;

use super::{shared::Shared, shared_list::Share, store::Entry};
use crate::{Health, Key, decode, lock, paging::Pager};

/// A busy server forgets a version after 75 s, so that of a slow list may be gone when the list ends.
const SLOW_LIST: Duration = Duration::from_secs(10);
/// Each costs a round trip.
const MAX_SINGLE_READS: usize = 100;

#[derive(Default)]
pub(crate) struct Lister {
    pager: Pager,
    was_slow: bool,
}

struct Listing {
    entries: BTreeMap<Key, Entry>,
    /// Objects that are held already as the server has them.
    unchanged: BTreeSet<Key>,
    version: String,
}

impl Lister {
    /// Whether the last full list was slow.
    pub(crate) fn was_slow(&self) -> bool {
        self.was_slow
    }

    /// Returns the version to watch from. `has_expired` says that the server has only forgotten our
    /// last one. After anything else it may have been restored, and reuse versions for other contents.
    pub(crate) async fn relist(
        &mut self,
        cache: &Arc<Shared>,
        has_expired: bool,
    ) -> Result<String, RequestError> {
        lock(&cache.store).begin_list();
        // A second full list would be as slow as the first, and could expire in turn, for ever.
        let changes = if has_expired && self.was_slow { list_changes(cache).await? } else { None };
        let Listing { entries, unchanged, version } = match changes {
            Some(listing) => listing,
            None => self.list_all(cache).await?,
        };
        let changes = lock(&cache.store).relist(entries, &unchanged, version.parse().unwrap_or(0));
        cache.synced.send_replace(true);
        cache.announce(changes);
        Ok(version)
    }

    async fn list_all(&mut self, cache: &Arc<Shared>) -> Result<Listing, RequestError> {
        let started = Instant::now();
        let (entries, version) = match join_first_list(cache).await {
            Some(share) => share,
            None => {
                let read = |item: Box<RawValue>| entry(cache, &item);
                let (entries, version) =
                    cache.objects.list_pages(&mut self.pager, &cache.scope, read).await?;
                (entries.into_iter().collect(), version)
            }
        };
        self.was_slow = started.elapsed() > SLOW_LIST;
        Ok(Listing { entries, unchanged: BTreeSet::new(), version })
    }
}

async fn join_first_list(cache: &Arc<Shared>) -> Option<Share> {
    let list = lock(&cache.first_list).take()?;
    let reader = cache.clone();
    list.join(&cache.objects, &cache.scope, Box::new(move |item| entry(&reader, item))).await
}

/// For a kind that the server does not serve.
pub(crate) fn take_as_empty(cache: &Shared) {
    let changes = lock(&cache.store).relist(BTreeMap::new(), &BTreeSet::new(), 0);
    cache.synced.send_replace(true);
    cache.announce(changes);
    if !cache.health.borrow().is_live() {
        cache.health.send_replace(Health::Live { since: Instant::now() });
    }
}

/// Lists versions, and reads only the objects that differ. Nothing if too many do.
async fn list_changes(cache: &Shared) -> Result<Option<Listing>, RequestError> {
    let mut pager = Pager::default();
    let headings = cache.scope.clone().metadata_only();
    let (versions, version) =
        cache.objects.list_pages(&mut pager, &headings, |item| decode::heading(item.get())).await?;
    let (unchanged, changed): (Vec<_>, Vec<_>) = {
        let store = lock(&cache.store);
        versions.into_iter().partition(|(key, version)| {
            store.entries().get(key).is_some_and(|held| version.parse::<u64>() == Ok(held.version))
        })
    };
    if changed.len() > MAX_SINGLE_READS {
        return Ok(None);
    }
    let mut entries = BTreeMap::new();
    for (key, _) in changed {
        let scope = cache.scope.narrowed_to(&key);
        entries.extend(
            cache.objects.list_pages(&mut pager, &scope, |item| entry(cache, &item)).await?.0,
        );
    }
    let unchanged = unchanged.into_iter().map(|(key, _)| key).collect();
    Ok(Some(Listing { entries, unchanged, version }))
}

fn entry(cache: &Shared, item: &RawValue) -> serde_json::Result<(Key, Entry)> {
    Ok(cache.entry(decode::object_or_outline(item.get(), cache.scope.with_managers)?))
}
