//! The templates that a replica set has had. They are a kind of their own, since a template can hold
//! Secrets and Kubernetes' `view` role reads ControllerRevisions.

use kube::{Client, Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::application::{BundleReference, StandIn};
use towline_api::replica_set::{
    ManifestWorkReplicaSet, PROVEN_ANNOTATION, REVISION_ANNOTATION, REVISION_OF_LABEL,
    TemplateRevision, TemplateRevisionSpec,
};
use towline_control::{Cache, Failure, Indexed, Key, Objects, Scope, Step, json};

const KEPT: usize = 10;
/// The index of the Bundles that its template refers to.
const BUNDLE: &str = "towline.dev/bundle";

#[derive(PartialEq)]
pub(super) struct Entry {
    owner_uid: String,
    number: u64,
    proven_with: Option<String>,
    pub(super) bundle: Option<String>,
}

pub(super) struct History {
    /// By the UID of their replica set.
    revisions: Indexed<String, Entry>,
}

impl History {
    pub(super) fn watch(client: &Client) -> Self {
        let read = |revision: Value| {
            let number = json::annotation(&revision, REVISION_ANNOTATION)
                .and_then(|number| number.parse().ok())
                .unwrap_or(0);
            Some(Entry {
                owner_uid: json::label(&revision, REVISION_OF_LABEL)?.to_owned(),
                number,
                proven_with: json::annotation(&revision, PROVEN_ANNOTATION).map(str::to_owned),
                bundle: json::annotation(&revision, BUNDLE).map(str::to_owned),
            })
        };
        let cache = Cache::start(
            Objects::of::<TemplateRevision>(client),
            Scope::labels(REVISION_OF_LABEL).metadata_only(),
            read,
        );
        Self { revisions: Indexed::new(cache, |_, entry| entry.owner_uid.clone()) }
    }

    pub(super) fn cache(&self) -> &Cache<Entry> {
        &self.revisions.cache
    }

    /// Makes the present template, whose digest this is, the latest. Returns its revision.
    pub(super) async fn record(
        &self,
        replica_set: &ManifestWorkReplicaSet,
        digest: &str,
    ) -> Result<Key, Failure> {
        let uid = replica_set.uid().unwrap_or_default();
        let key = revision_key(replica_set, digest);
        let cache = self.cache();
        let mut known = self.revisions.of(&uid);
        known.retain(|(other, _)| other.namespace == key.namespace);
        known.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.number));
        if known.first().is_some_and(|(latest, _)| *latest == key) {
            return Ok(key);
        }
        let number =
            known.first().map_or(1, |(_, entry)| entry.number.saturating_add(1)).to_string();
        let written = match cache.get(&key) {
            Some(_) => {
                let patch =
                    json!({ "metadata": { "annotations": { REVISION_ANNOTATION: number } } });
                cache.objects().merge(&key, &patch).await
            }
            None => {
                let mut metadata = key.metadata();
                metadata.labels = Some([(REVISION_OF_LABEL.into(), uid)].into());
                let reference = BundleReference::of(&replica_set.spec.manifest_work_template);
                let bundle = reference.and_then(Result::ok).map(|it| (BUNDLE.into(), it.bundle));
                metadata.annotations = Some(
                    [(REVISION_ANNOTATION.into(), number)].into_iter().chain(bundle).collect(),
                );
                metadata.owner_references =
                    Some(Vec::from_iter(replica_set.controller_owner_ref(&())));
                let spec = TemplateRevisionSpec {
                    template: replica_set.spec.manifest_work_template.clone(),
                };
                cache.objects().create(&TemplateRevision { metadata, spec }).await
            }
        };
        cache.absorb(written.step(format_args!("record its template as TemplateRevision {key}"))?);
        for (old, _) in known.iter().filter(|(other, _)| *other != key).skip(KEPT - 1) {
            cache
                .objects()
                .delete(old, Value::Null)
                .await
                .step(format_args!("delete TemplateRevision {old}"))?;
        }
        Ok(key)
    }

    pub(super) fn number(&self, revision: &Key) -> u64 {
        self.cache().get(revision).map_or(0, |entry| entry.number)
    }

    /// `overrides` is a digest of the rollout's OverridePolicies, if it has any.
    pub(super) fn is_proven(&self, revision: &Key, overrides: Option<&str>) -> bool {
        let proof = overrides.unwrap_or("true");
        self.cache().get(revision).is_some_and(|entry| entry.proven_with.as_deref() == Some(proof))
    }

    pub(super) async fn prove(
        &self,
        revision: &Key,
        overrides: Option<&str>,
    ) -> Result<(), Failure> {
        let patch = json!({ "metadata": { "annotations": { PROVEN_ANNOTATION: overrides.unwrap_or("true") } } });
        let patched = self.cache().objects().merge(revision, &patch).await;
        self.cache().absorb(patched.step(format_args!("mark TemplateRevision {revision}"))?);
        Ok(())
    }
}

/// The TemplateRevision of the template that has this digest.
pub fn revision_key(replica_set: &ManifestWorkReplicaSet, digest: &str) -> Key {
    let Key { namespace, name } = Key::of(replica_set);
    let uid = replica_set.uid().unwrap_or_default();
    let mut suffix = json::sha256_hex(format!("{uid}{digest}"));
    suffix.truncate(12);
    Key::new(&namespace, &format!("{name}-{suffix}"))
}
