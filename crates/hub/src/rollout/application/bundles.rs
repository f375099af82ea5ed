//! The hub's view of Bundles: the metadata of all, and the indexes that it has had to read.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use kube::Client;
use serde_json::Value;
use towline_api::application::{APPLICATION_LABEL, Bundle};
use towline_application::{
    bundle::{self, Index},
    download::{DownloadError, Downloads},
};
use towline_control::{Cache, Key, Objects, Scope, json, lock};

#[derive(Clone)]
pub(crate) struct Bundles {
    client: Client,
    pub(crate) cache: Cache<BundleMeta>,
    indexes: Arc<Mutex<HashMap<Key, Arc<Index>>>>,
}

#[derive(PartialEq)]
pub(crate) struct BundleMeta {
    /// It has the label that puts it in the hub's care.
    pub(crate) is_collected: bool,
    /// Its UID and generation.
    pub(crate) data_version: String,
    pub(crate) resource_version: String,
}

impl Bundles {
    pub(crate) fn watch(client: &Client) -> Self {
        let read = |bundle: Value| {
            let (application, _) = bundle::split_name(json::metadata(&bundle, "name"));
            Some(BundleMeta {
                is_collected: json::label(&bundle, APPLICATION_LABEL) == Some(application),
                data_version: format!(
                    "{}/{}",
                    json::metadata(&bundle, "uid"),
                    bundle["metadata"]["generation"]
                ),
                resource_version: json::metadata(&bundle, "resourceVersion").to_owned(),
            })
        };
        let cache =
            Cache::start(Objects::of::<Bundle>(client), Scope::default().metadata_only(), read);
        let indexes = Arc::<Mutex<HashMap<_, _>>>::default();
        let known = indexes.clone();
        cache.on_later_change(move |key, _, new| {
            if new.is_none() {
                lock(&known).remove(key);
            }
        });
        Self { client: client.clone(), cache, indexes }
    }

    pub(crate) async fn index(&self, key: &Key) -> Result<Arc<Index>, DownloadError> {
        if let Some(known) = lock(&self.indexes).get(key) {
            return Ok(known.clone());
        }
        let index = Arc::new(Downloads::default().index(&self.client, key).await?);
        lock(&self.indexes).insert(key.clone(), index.clone());
        Ok(index)
    }
}

/// The namespace and the name of the application that a Bundle belongs to.
pub(crate) fn application_of(bundle: &Key) -> Key {
    Key::new(&bundle.namespace, bundle::split_name(&bundle.name).0)
}
