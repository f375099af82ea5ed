//! Reads an application's Bundles from the hub.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use kube::Client;
use towline_api::{application::Bundle, work::Manifest};
use towline_connect::RequestError;
use towline_control::{Key, Objects};

use crate::{
    bundle::{Compressed, Damage, Index, InvalidContent, MAX_CHUNK_BYTES, Unpacker},
    limits::{MAX_CONTENT_BYTES, OverLimit},
};

const CONCURRENT_READS: usize = 4;

/// The Bundles that have been read and checked. The next revision then costs only its new ones, and
/// a download that is cut off goes on where it was.
#[derive(Default)]
pub struct Downloads {
    bundles: HashMap<String, Compressed>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DownloadError {
    #[error("Bundle {0} does not exist on the hub")]
    Missing(Key),
    #[error("Bundle {0} {1}")]
    Damaged(Key, Damage),
    #[error(transparent)]
    Content(#[from] InvalidContent),
    #[error("cannot read Bundle {0}: {1}")]
    Request(Key, RequestError),
}

impl Downloads {
    /// With Bundles that are not on the hub yet.
    pub fn with(bundles: impl Iterator<Item = Compressed>) -> Self {
        Self { bundles: bundles.map(|bundle| (bundle.name.clone(), bundle)).collect() }
    }

    /// All of the application's manifests, or none. `index` is the Bundle that lists the others.
    pub async fn manifests(
        &mut self,
        hub: &Client,
        index: &Key,
    ) -> Result<Vec<Manifest>, DownloadError> {
        let names: Vec<_> = self.index(hub, index).await?.chunks(&index.name).collect();
        let wanted: BTreeSet<_> = names.iter().chain([&index.name]).collect();
        self.bundles.retain(|name, _| wanted.contains(name));
        let absent: Vec<_> =
            wanted.into_iter().filter(|name| !self.bundles.contains_key(*name)).collect();
        let keys: Vec<_> =
            absent.into_iter().map(|name| Key::new(&index.namespace, name)).collect();
        self.read_chunks(hub, keys).await?;

        // A chunk costs its compressed size each time that it is listed, even if it expands to nothing.
        let listed = names.iter().filter_map(|name| self.bundles.get(name));
        if listed.map(|chunk| chunk.gzip.len()).sum::<usize>() > MAX_CONTENT_BYTES {
            return Err(InvalidContent::from(OverLimit::Bytes).into());
        }
        let mut unpacker = Unpacker::new();
        for name in &names {
            let key = || Key::new(&index.namespace, name);
            let chunk = self.bundles.get(name).ok_or_else(|| DownloadError::Missing(key()))?;
            let text =
                chunk.expand(MAX_CHUNK_BYTES).map_err(|why| DownloadError::Damaged(key(), why))?;
            unpacker.add(&text)?;
        }
        Ok(unpacker.finish()?)
    }

    pub async fn index(&mut self, hub: &Client, key: &Key) -> Result<Index, DownloadError> {
        let bundle = match self.bundles.remove(&key.name) {
            Some(known) => known,
            None => read(hub, key).await?,
        };
        let index = Index::read(&bundle).map_err(|why| DownloadError::Damaged(key.clone(), why))?;
        self.bundles.insert(key.name.clone(), bundle);
        Ok(index)
    }

    async fn read_chunks(&mut self, hub: &Client, keys: Vec<Key>) -> Result<(), DownloadError> {
        let read_checked = |key: Key| async move {
            let chunk = read(hub, &key).await?;
            let text =
                chunk.expand(MAX_CHUNK_BYTES).map_err(|why| DownloadError::Damaged(key, why))?;
            Ok::<_, DownloadError>((text.len().max(chunk.gzip.len()), chunk))
        };
        let mut reads = stream::iter(keys).map(read_checked).buffered(CONCURRENT_READS);
        let mut total: usize = self.bundles.values().map(|bundle| bundle.gzip.len()).sum();
        while let Some(result) = reads.next().await {
            let (bytes, chunk) = result?;
            total += bytes;
            if total > MAX_CONTENT_BYTES {
                self.bundles.clear();
                return Err(InvalidContent::from(OverLimit::Bytes).into());
            }
            self.bundles.insert(chunk.name.clone(), chunk);
        }
        Ok(())
    }
}

/// One Bundle, not yet checked against its name.
pub async fn read(hub: &Client, key: &Key) -> Result<Compressed, DownloadError> {
    let found = Objects::of::<Bundle>(hub).get(key).await;
    let found = found.map_err(|error| DownloadError::Request(key.clone(), error))?;
    let bundle = found.ok_or_else(|| DownloadError::Missing(key.clone()))?;
    let data = bundle["spec"]["data"].as_str().unwrap_or_default();
    Compressed::from_base64(&key.name, data).map_err(|why| DownloadError::Damaged(key.clone(), why))
}
