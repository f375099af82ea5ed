//! One object of a part.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_api::{application::DATA_FROM_ANNOTATION, json_limits::stored_size, work::Manifest};
use towline_application::object::{self, Lifecycle, ObjectId};
use towline_control::json;
use towline_kinds::Order;

/// The hub's API server may reword a manifest, so manifests are compared by this annotation.
const DIGEST_ANNOTATION: &str = "towline.dev/manifest-digest";

/// Groups and kinds.
pub(in crate::rollout) type Kinds = BTreeSet<(String, String)>;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::rollout) struct Object {
    pub(in crate::rollout) id: ObjectId,
    pub(in crate::rollout) manifest: Manifest,
    pub(in crate::rollout) lifecycle: Lifecycle,
    pub(super) digest: String,
    pub(super) bytes: usize,
}

/// A wave, and whether it is past that wave's Namespaces and CRDs. They get a step of their own,
/// because what needs them may be in another work.
pub(super) type Step = (i64, bool);

impl Object {
    /// `cluster_scoped` are the kinds that the cluster has reported to have no namespace.
    pub(super) fn wanted(manifest: &Manifest, cluster_scoped: &Kinds) -> serde_json::Result<Self> {
        let mut object = manifest.parse()?;
        drop_needless_namespace(&mut object, cluster_scoped);
        drop_ttl(&mut object);
        let digest = json::digest(&object);
        object::annotate(&mut object, DIGEST_ANNOTATION, &digest);
        Self::stored(&object, cluster_scoped)
    }

    pub(super) fn stored(object: &Value, cluster_scoped: &Kinds) -> serde_json::Result<Self> {
        let manifest = Manifest::new(object)?;
        Ok(Self {
            id: id_of(object, cluster_scoped),
            lifecycle: Lifecycle::of(object).unwrap_or_default(),
            digest: json::annotation(object, DIGEST_ANNOTATION).unwrap_or_default().to_owned(),
            bytes: stored_size(&manifest),
            manifest,
        })
    }

    pub(super) fn step(&self) -> Step {
        (self.lifecycle.wave, self.id.known_kind().order > Order::Definitions)
    }

    /// A change takes it out of its work, and the next step puts it back.
    pub(super) fn is_replaced_job(&self) -> bool {
        self.id.known_kind().runs_once && self.lifecycle.replaces
    }
}

fn id_of(object: &Value, cluster_scoped: &Kinds) -> ObjectId {
    let mut id = ObjectId::of(object);
    if cluster_scoped.contains(&(id.group.clone(), id.kind.clone())) {
        id.key.namespace.clear();
    }
    id
}

fn drop_needless_namespace(object: &mut Value, cluster_scoped: &Kinds) {
    if id_of(object, cluster_scoped).key.namespace.is_empty() {
        json::map_at(object, &["metadata"]).remove("namespace");
    }
}

/// OCM's agent would run a Job again each time that the cluster deletes it.
fn drop_ttl(object: &mut Value) {
    if ObjectId::of(object).known_kind().runs_once {
        json::map_at(object, &["spec"]).remove("ttlSecondsAfterFinished");
    }
}

/// A manifest without what differs between a part and a preview of it.
pub(in crate::rollout) fn comparable(
    manifest: &Manifest,
    cluster_scoped: &Kinds,
) -> Option<Manifest> {
    let mut object = manifest.parse().ok()?;
    drop_needless_namespace(&mut object, cluster_scoped);
    drop_ttl(&mut object);
    if json::annotation(&object, DATA_FROM_ANNOTATION).is_some() {
        json::map_at(&mut object, &[]).remove("data");
    }
    let annotations = json::map_at(&mut object, &["metadata", "annotations"]);
    annotations.remove(DIGEST_ANNOTATION);
    if annotations.is_empty() {
        json::map_at(&mut object, &["metadata"]).remove("annotations");
    }
    Manifest::new(&object).ok()
}
