//! Writes the saved works in the background, and reads them back.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    io::{self, BufReader, BufWriter},
    sync::Mutex,
    time::Duration,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;
use towline_api::work::{Manifest, ManifestWork, WORK_FINALIZER};
use towline_control::{Backoff, Failure, Key, Objects, Step, json, lock};

use super::index::{self, Edits, Index};
use crate::work_id::SpecVersion;

/// The changes of this long are written together.
const WRITE_DELAY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// Whatever the hub sends replaces the lowest `resourceVersion`.
const SAVED_VERSION: &str = "1";

/// Whether the work was read from its saved copy, and not from the hub.
pub(crate) fn is_from_copy(work: &ManifestWork) -> bool {
    work.metadata.resource_version.as_deref() == Some(SAVED_VERSION)
}

/// Where the works are saved. The Secrets are made as they are needed, in this order.
pub struct WorkSecrets {
    pub client: Client,
    pub keys: Vec<Key>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SavedWork {
    pub(crate) work: ManifestWork,
    /// For an application, the manifests as they were made for this cluster.
    pub(crate) rendered: Option<Vec<Manifest>>,
    pub(crate) is_bundled: bool,
}

pub(crate) struct SavedWorks {
    secrets: Objects,
    keys: Vec<Key>,
    /// It is `None` until the Secrets have been read, and after a write that failed.
    index: Mutex<Option<Index>>,
    /// By name, the works to save or to forget.
    pending: Mutex<BTreeMap<String, Option<SavedWork>>>,
    has_pending: Notify,
}

impl SavedWork {
    pub(crate) fn new(
        work: &ManifestWork,
        on_hub: &[Manifest],
        rendered: Option<&[Manifest]>,
        is_bundled: bool,
    ) -> Self {
        let mut metadata = work.metadata.clone();
        // With the finalizer, a saved work calls for no write to the hub.
        metadata.finalizers = Some(vec![WORK_FINALIZER.into()]);
        metadata.resource_version = Some(SAVED_VERSION.into());
        let mut spec = work.spec.clone();
        spec.workload.manifests = on_hub.to_vec();
        let work = ManifestWork { metadata, spec, status: None };
        Self { work, rendered: rendered.map(<[_]>::to_vec), is_bundled }
    }

    fn compress(&self) -> io::Result<Vec<u8>> {
        let mut writer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
        serde_json::to_writer(&mut writer, self)?;
        writer.into_inner()?.finish()
    }
}

impl SavedWorks {
    pub(crate) fn new(WorkSecrets { client, keys }: &WorkSecrets) -> Self {
        Self {
            secrets: Objects::of::<Secret>(client),
            keys: keys.clone(),
            index: Mutex::default(),
            pending: Mutex::default(),
            has_pending: Notify::new(),
        }
    }

    /// Saves what `make` returns, unless this version of the work is saved already.
    pub(crate) fn save(&self, work: &ManifestWork, make: impl FnOnce() -> SavedWork) {
        let prefix = version_prefix(work);
        let is_saved = lock(&self.index).as_ref().is_some_and(|index| index.has(&prefix));
        if !is_saved || lock(&self.pending).contains_key(&work.name_any()) {
            self.enqueue(work.name_any(), Some(make()));
        }
    }

    pub(crate) fn forget(&self, name: &str) {
        self.enqueue(name.to_owned(), None);
    }

    fn enqueue(&self, name: String, work: Option<SavedWork>) {
        lock(&self.pending).insert(name, work);
        self.has_pending.notify_one();
    }

    /// The works of which these versions are saved whole.
    pub(crate) async fn load(
        &self,
        wanted: &[(String, SpecVersion)],
    ) -> Result<Vec<SavedWork>, Failure> {
        let mut pieces = BTreeMap::new();
        self.read_secrets(|data| pieces.extend(data)).await?;
        let read = |(name, version): &(String, SpecVersion)| {
            let prefix = index::version_prefix(name, &version.to_string());
            let own =
                pieces.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
            let content: Vec<u8> = own.flat_map(|(_, piece)| &piece.0).copied().collect();
            serde_json::from_reader(BufReader::new(GzDecoder::new(&content[..]))).ok()
        };
        Ok(wanted.iter().filter_map(read).collect())
    }

    /// Writes what is saved and forgotten. `recorded` gives the names of the works that the cluster
    /// has, so that one that went just before a restart does not stay for ever.
    pub(crate) async fn write_forever(&self, recorded: impl Fn() -> Vec<String>) -> Infallible {
        self.has_pending.notify_one();
        loop {
            self.has_pending.notified().await;
            let mut backoff = Backoff::up_to(LONGEST_RETRY);
            while let Err(failure) = self.write_pending(&recorded).await {
                *lock(&self.index) = None;
                backoff.wait_after(failure).await;
            }
            tokio::time::sleep(WRITE_DELAY).await;
        }
    }

    async fn write_pending(&self, recorded: impl Fn() -> Vec<String>) -> Result<(), Failure> {
        let mut edits = Edits::new();
        let known = lock(&self.index).clone();
        let mut index = match known {
            Some(index) => index,
            None => {
                let mut index = self.read_index().await?;
                let names = recorded();
                let wanted: HashSet<_> = names.iter().map(|it| index::work_prefix(it)).collect();
                index.retain(|prefix| wanted.contains(prefix), &mut edits);
                index
            }
        };
        let existing = index.secret_count();
        let batch = std::mem::take(&mut *lock(&self.pending));
        for (name, work) in &batch {
            self.plan_edits(&mut index, name, work.as_ref(), &mut edits);
            tokio::task::yield_now().await;
        }
        *lock(&self.index) = Some(index);
        let written = self.write_edits(edits, existing).await;
        if written.is_err() {
            let mut pending = lock(&self.pending);
            for (name, work) in batch {
                pending.entry(name).or_insert(work);
            }
        }
        written
    }

    fn plan_edits(
        &self,
        index: &mut Index,
        name: &str,
        work: Option<&SavedWork>,
        edits: &mut Edits,
    ) {
        let prefix = work.map(|saved| version_prefix(&saved.work));
        if prefix.as_ref().is_some_and(|prefix| index.has(prefix)) {
            return;
        }
        index.remove(&index::work_prefix(name), edits);
        let (Some(work), Some(prefix)) = (work, prefix) else { return };
        let stored = work.compress().and_then(|content| {
            index.put(&prefix, &content, self.keys.len(), edits).map_err(io::Error::other)
        });
        if let Err(error) = stored {
            tracing::warn!(work = name, "after a restart, its drift waits for the hub: {error}");
        }
    }

    /// The first `existing` Secrets are there already.
    async fn write_edits(&self, edits: Edits, existing: usize) -> Result<(), Failure> {
        for (number, keys) in edits {
            let Some(key) = self.keys.get(number) else { continue };
            let data: Value =
                keys.into_iter().map(|(key, piece)| (key, json!(piece.map(ByteString)))).collect();
            let secret = json!({ "metadata": key.metadata(), "data": data });
            let written = if number < existing {
                self.secrets.merge(key, &secret).await
            } else {
                self.secrets.create(&json::without_nulls(secret)).await
            };
            match written {
                // It follows one that someone has deleted, and is read once that is back.
                Err(error) if error.is_conflict() && number >= existing => {
                    return Err(Failure::new(
                        "save the works",
                        format!("Secret {key} was not read"),
                    ));
                }
                written => written.step(format_args!("save the works in Secret {key}"))?,
            };
        }
        Ok(())
    }

    async fn read_index(&self) -> Result<Index, Failure> {
        let mut index = Index::default();
        let sizes = |(key, piece): (String, ByteString)| (key, piece.0.len());
        self.read_secrets(|data| index.add_secret(data.into_iter().map(sizes))).await?;
        Ok(index)
    }

    /// Hands over each Secret's data, up to the first that does not exist.
    async fn read_secrets(
        &self,
        mut take: impl FnMut(BTreeMap<String, ByteString>),
    ) -> Result<(), Failure> {
        for key in &self.keys {
            let found = self.secrets.get_as::<Secret>(key).await;
            let Some(secret) = found.step(format_args!("read the saved works in Secret {key}"))?
            else {
                break;
            };
            take(secret.data.unwrap_or_default());
        }
        Ok(())
    }
}

fn version_prefix(work: &ManifestWork) -> String {
    index::version_prefix(&work.name_any(), &SpecVersion::of(work).to_string())
}
