//! The one writer of ManifestWorks. It changes only works that bear their owner's label or note, and
//! each write names the version that it was decided on.

use std::collections::BTreeMap;

use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_api::{
    json_limits::stored_size,
    work::{ManifestWork, ManifestWorkSpec},
};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Key, Objects, Quiet, Scope, Step, json};

use crate::fleet::Fleet;

/// What an owner records on each of its works, as JSON in an annotation.
pub(crate) trait Note: Serialize + DeserializeOwned + Default {
    const ANNOTATION: &'static str;
    /// The label whose value names the owner.
    const OWNER_LABEL: &'static str;

    /// With the generation that our write made. A later one is someone else's edit.
    fn with_generation(&self, generation: i64) -> Self;

    /// `managedFields` are a third of a small work, and each change of it sends them to its cluster.
    fn drops_managed_fields(&self) -> bool {
        false
    }

    /// Adds what else the owner keeps in a work's metadata.
    fn extend_metadata(&self, _metadata: &mut Value) {}

    fn of(work: &Value) -> Self {
        let text = json::annotation(work, Self::ANNOTATION);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Whether it bears this kind of owner's label or note at all.
    fn is_on(work: &Value) -> bool {
        json::label(work, Self::OWNER_LABEL).is_some()
            || json::annotation(work, Self::ANNOTATION).is_some()
    }
}

/// What the writer needs to know of a stored work.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct WorkMeta {
    pub(crate) generation: i64,
    pub(crate) is_terminating: bool,
    version: Quiet<Version>,
}

#[derive(Clone, Debug, Default)]
struct Version {
    uid: Box<str>,
    resource_version: Box<str>,
}

impl WorkMeta {
    pub(crate) fn read(work: &Value) -> Option<Self> {
        Some(Self {
            generation: work["metadata"]["generation"].as_i64()?,
            is_terminating: json::is_terminating(work),
            version: Quiet(Version {
                uid: json::metadata(work, "uid").into(),
                resource_version: json::metadata(work, "resourceVersion").into(),
            }),
        })
    }
}

impl Clone for WorkMeta {
    fn clone(&self) -> Self {
        Self { version: Quiet(self.version.0.clone()), ..*self }
    }
}

/// A merge patch that turns any spec into one. It is made once for any number of clusters.
pub(crate) struct SpecPatch(Value);

impl SpecPatch {
    pub(crate) fn new(spec: &ManifestWorkSpec) -> serde_json::Result<Self> {
        spec.try_as_patch().map(Self)
    }

    /// Leaves the stored manifests as they are.
    pub(crate) fn without_workload(mut self) -> Self {
        json::map_at(&mut self.0, &[]).remove("workload");
        self
    }
}

pub(crate) struct WorkUpdate<'a, N> {
    /// They include the note's owner label.
    pub(crate) labels: &'a BTreeMap<String, String>,
    pub(crate) note: &'a N,
    /// With none, the spec stays as it is.
    pub(crate) spec: Option<&'a SpecPatch>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error(
        "a work of that name exists and lacks the label {0}; delete it, or give it that label to have it overwritten"
    )]
    NameTaken(String),
    #[error("the work is over the size limit of the hub's API server")]
    TooLarge { spec_bytes: usize },
    /// Its manifests could not be made.
    #[error("{0}")]
    Unmade(String),
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl WriteError {
    /// Whether it will recur until a person changes something.
    pub(crate) fn is_lasting(&self) -> bool {
        match self {
            Self::NameTaken(_) | Self::TooLarge { .. } | Self::Unmade(_) => true,
            Self::Request(error) => error.code() == Some(422),
        }
    }

    pub(crate) fn into_failure(self, work: &Key) -> Failure {
        let cause = match self {
            Self::Request(error) => error,
            other => RequestError::Other(other.to_string()),
        };
        Failure { step: format!("write ManifestWork {work}"), cause }
    }
}

/// Watches the works of one kind of owner, each reduced to a `W`, and takes in its own writes.
pub(crate) struct WorkWriter<W> {
    pub(crate) cache: Cache<W>,
}

impl<W: PartialEq + Send + Sync + 'static> WorkWriter<W> {
    /// A work that is too deep to read in full is still held, so that it can be replaced or deleted.
    pub(crate) fn watch(fleet: &Fleet, scope: Scope, read: fn(Value) -> Option<W>) -> Self {
        let cache = Cache::start_partial(Objects::of::<ManifestWork>(&fleet.client), scope, read);
        Self { cache: cache.filled_from(&fleet.first_list_of_works) }
    }

    /// Creates the work, or patches the one that is `stored`.
    pub(crate) async fn write<N: Note>(
        &self,
        key: &Key,
        stored: Option<&WorkMeta>,
        update: &WorkUpdate<'_, N>,
    ) -> Result<(), WriteError> {
        let written = match stored {
            Some(stored) => self.patch(key, stored, update).await,
            None => self.create_or_adopt(key, update).await,
        };
        let written = written.map_err(|error| match error {
            WriteError::Request(error) if error.is_too_large() => {
                let spec_bytes = update.spec.map_or(0, |spec| stored_size(&spec.0));
                WriteError::TooLarge { spec_bytes }
            }
            other => other,
        })?;
        self.cache.absorb(written);
        Ok(())
    }

    /// For a work that never changes, and so needs no note.
    pub(crate) async fn create_if_absent(
        &self,
        key: &Key,
        labels: BTreeMap<String, String>,
        spec: ManifestWorkSpec,
    ) -> Result<(), Failure> {
        let mut work = ManifestWork::new(&key.name, spec);
        work.metadata = key.metadata();
        work.metadata.labels = Some(labels);
        let created = self.cache.objects().create_if_absent(&work).await;
        created.map(drop).step(format_args!("create ManifestWork {key}"))
    }

    /// Deletes this work, and no other that has taken its name since.
    pub(crate) async fn delete(&self, key: &Key, stored: &WorkMeta) -> Result<(), Failure> {
        let deleted =
            self.cache.objects().delete(key, json!({ "uid": stored.version.0.uid })).await;
        if let Some(terminating) = deleted.step(format_args!("delete ManifestWork {key}"))? {
            self.cache.absorb(terminating);
        }
        Ok(())
    }

    /// Makes the agent leave the work's objects behind when the work is deleted.
    pub(crate) async fn orphan(&self, key: &Key, stored: &WorkMeta) -> Result<(), Failure> {
        let patch = json!({
            "metadata": { "uid": stored.version.0.uid },
            "spec": { "deleteOption": { "propagationPolicy": "Orphan" } },
        });
        let patched = self.cache.objects().merge(key, &patch).await;
        patched.map(drop).step(format_args!("delete ManifestWork {key}"))
    }

    /// Sends a merge patch to the version that is `stored`, and leaves the note as it is.
    pub(crate) async fn edit(
        &self,
        key: &Key,
        stored: &WorkMeta,
        mut patch: Value,
    ) -> Result<(), Failure> {
        patch["metadata"]["uid"] = json!(stored.version.0.uid);
        patch["metadata"]["resourceVersion"] = json!(stored.version.0.resource_version);
        let written = self.cache.objects().merge(key, &patch).await;
        self.cache.absorb(written.step(format_args!("write ManifestWork {key}"))?);
        Ok(())
    }

    async fn create_or_adopt<N: Note>(
        &self,
        key: &Key,
        update: &WorkUpdate<'_, N>,
    ) -> Result<Value, WriteError> {
        let works = self.cache.objects();
        let conflict = match works.create(&body(key, update, &update.note.with_generation(1))).await
        {
            Err(error) if error.is_conflict() => error,
            created => return Ok(created?),
        };
        // The metadata can be read even where the manifests cannot.
        let mut existing = Value::Null;
        works.list(&Scope::named(key).metadata_only(), |found| existing = found).await?;
        let stored = WorkMeta::read(&existing).ok_or(conflict)?;
        let owner = update.labels.get(N::OWNER_LABEL).map_or("", String::as_str);
        // A work that has only lost its label still has its note.
        let is_ours = match json::label(&existing, N::OWNER_LABEL) {
            Some(label) => label == owner,
            None => N::is_on(&existing),
        };
        if !is_ours {
            return Err(WriteError::NameTaken(format!("{}={owner}", N::OWNER_LABEL)));
        }
        self.patch(key, &stored, update).await
    }

    async fn patch<N: Note>(
        &self,
        key: &Key,
        stored: &WorkMeta,
        update: &WorkUpdate<'_, N>,
    ) -> Result<Value, WriteError> {
        let works = self.cache.objects();
        let expected = stored.generation + 1;
        let mut patch = match update.spec {
            Some(_) => body(key, update, &update.note.with_generation(expected)),
            None => body(key, update, update.note),
        };
        patch["metadata"]["uid"] = json!(stored.version.0.uid);
        patch["metadata"]["resourceVersion"] = json!(stored.version.0.resource_version);
        if update.note.drops_managed_fields() {
            // The server keeps none from then on.
            patch["metadata"]["managedFields"] = json!([{}]);
        }
        let written = works.merge(key, &patch).await?;

        // A write that leaves the spec as it was makes no new generation, so its note is corrected.
        let made = written["metadata"]["generation"].as_i64().unwrap_or(expected);
        if update.spec.is_none() || made == expected {
            return Ok(written);
        }
        let metadata = json!({
            "resourceVersion": written["metadata"]["resourceVersion"],
            "annotations": annotations(&update.note.with_generation(made)),
        });
        Ok(works.merge(key, &json!({ "metadata": metadata })).await?)
    }
}

/// It serves both to create the work and to patch it.
fn body<N: Note>(key: &Key, update: &WorkUpdate<'_, N>, note: &N) -> Value {
    let mut work = json!({
        "apiVersion": ManifestWork::api_version(&()),
        "kind": ManifestWork::kind(&()),
        "metadata": {
            "namespace": key.namespace,
            "name": key.name,
            "labels": update.labels,
            "annotations": annotations(note),
        },
    });
    note.extend_metadata(&mut work["metadata"]);
    if let Some(spec) = update.spec {
        work["spec"] = spec.0.clone();
    }
    work
}

fn annotations<N: Note>(note: &N) -> Value {
    json!({ N::ANNOTATION: json!(note).to_string() })
}
