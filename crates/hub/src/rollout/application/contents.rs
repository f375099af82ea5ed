//! Reads and checks each application's Bundles once, and again when one of them changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use kube::Client;
use towline_api::{interpreter::TypeName, work::Manifest};
use towline_application::{
    download::{DownloadError, Downloads},
    needs::{InvalidManifest, Needs},
};
use towline_control::{Failure, Key, lock};

use super::bundles::{self, Bundles};
use crate::rollout::{blocked::Blocked, health_scripts};

pub(super) struct Contents {
    client: Client,
    by_rollout: Arc<Mutex<HashMap<Key, Entry>>>,
}

#[derive(Default)]
struct Entry {
    index: Key,
    /// One of the application's Bundles has been changed or deleted since the reading began.
    is_stale: bool,
    /// They are kept only while some are still to be read.
    downloads: Downloads,
    needs: Option<Result<Arc<Needs>, ContentError>>,
    kinds: BTreeSet<TypeName>,
    /// They are kept only while the hub expands them for some cluster.
    manifests: Option<Arc<Vec<Manifest>>>,
}

/// What is wrong with content that is complete. Reading it again would find the same.
#[derive(Clone)]
enum ContentError {
    Content(DownloadError),
    Manifest(InvalidManifest),
}

impl Contents {
    pub(super) fn new(client: &Client, bundles: &Bundles) -> Self {
        let by_rollout = Arc::<Mutex<HashMap<Key, Entry>>>::default();
        let entries = by_rollout.clone();
        bundles.cache.on_later_change(move |key, old, new| {
            if old.is_some_and(|old| new.is_none_or(|new| new.data_version != old.data_version)) {
                let application = bundles::application_of(key);
                for entry in lock(&entries).values_mut() {
                    entry.is_stale |= bundles::application_of(&entry.index) == application;
                }
            }
        });
        Self { client: client.clone(), by_rollout }
    }

    pub(super) async fn needs(&self, rollout: &Key, index: &Key) -> Result<Arc<Needs>, Blocked> {
        let known = self.with_entry(rollout, index, |entry| entry.needs.clone());
        let needs = match known {
            Some(needs) => needs,
            None => {
                let needs = match self.download(rollout, index).await {
                    Ok(manifests) => {
                        Needs::of(&manifests).map(Arc::new).map_err(ContentError::Manifest)
                    }
                    Err(error @ DownloadError::Content(_)) => Err(ContentError::Content(error)),
                    Err(error) => return Err(blocked(error)),
                };
                lock(&self.by_rollout).entry(rollout.clone()).or_default().needs =
                    Some(needs.clone());
                needs
            }
        };
        needs.map_err(|flaw| match flaw {
            ContentError::Content(error) => blocked(error),
            ContentError::Manifest(problem) => Blocked::InvalidContent(problem),
        })
    }

    pub(super) async fn manifests(
        &self,
        rollout: &Key,
        index: &Key,
    ) -> Result<Arc<Vec<Manifest>>, Blocked> {
        match self.with_entry(rollout, index, |entry| entry.manifests.clone()) {
            Some(manifests) => Ok(manifests),
            None => self.download(rollout, index).await.map_err(blocked),
        }
    }

    /// They are known once the needs are.
    pub(super) fn kinds(&self, rollout: &Key) -> BTreeSet<TypeName> {
        lock(&self.by_rollout).get(rollout).map(|entry| entry.kinds.clone()).unwrap_or_default()
    }

    pub(super) fn drop_manifests(&self, rollout: &Key) {
        if let Some(entry) = lock(&self.by_rollout).get_mut(rollout) {
            entry.manifests = None;
        }
    }

    pub(super) fn forget(&self, rollout: &Key) {
        lock(&self.by_rollout).remove(rollout);
    }

    async fn download(
        &self,
        rollout: &Key,
        index: &Key,
    ) -> Result<Arc<Vec<Manifest>>, DownloadError> {
        let mut downloads =
            self.with_entry(rollout, index, |entry| std::mem::take(&mut entry.downloads));
        let manifests = downloads.manifests(&self.client, index).await.map(Arc::new);
        let mut by_rollout = lock(&self.by_rollout);
        let entry = by_rollout.entry(rollout.clone()).or_default();
        match &manifests {
            Ok(manifests) => {
                entry.kinds = health_scripts::kinds_of(manifests);
                entry.manifests = Some(manifests.clone());
            }
            Err(DownloadError::Content(_)) => {}
            Err(_) => entry.downloads = downloads,
        }
        manifests
    }

    /// An entry for other or stale content is emptied first.
    fn with_entry<T>(&self, rollout: &Key, index: &Key, read: impl FnOnce(&mut Entry) -> T) -> T {
        let mut by_rollout = lock(&self.by_rollout);
        let entry = by_rollout.entry(rollout.clone()).or_default();
        if entry.is_stale || entry.index != *index {
            *entry = Entry { index: index.clone(), ..Entry::default() };
        }
        read(entry)
    }
}

fn blocked(error: DownloadError) -> Blocked {
    match error {
        DownloadError::Request(key, cause) => {
            Blocked::Request(Failure { step: format!("read Bundle {key}"), cause })
        }
        other => Blocked::ContentUnavailable(other),
    }
}
