//! An application's objects once they are imported, and the Bundles that are made of them.

use std::collections::{BTreeMap, BTreeSet};

use towline_api::{
    application::{BundleReference, DATA_FROM_ANNOTATION, RUN_ON_ANNOTATION},
    work::Manifest,
};
use towline_control::json;

use super::secrets::MovedSecret;
use crate::{
    bundle::{self, Compressed},
    object::{self, ObjectId},
};

const RERUN_ANNOTATION: &str = "towline.dev/rerun";

pub struct Content {
    /// In the order of their ids.
    objects: Vec<(ObjectId, Manifest)>,
    /// By their places in `objects`.
    secrets: BTreeMap<usize, MovedSecret>,
    target_namespace: String,
    /// It leaves out a Namespace that was added.
    count: usize,
    /// Each new number makes the hooks' Jobs run again.
    pub reruns: u32,
    pub warnings: Vec<String>,
}

/// All that goes to the hub.
pub struct Packed {
    pub reference: BundleReference,
    /// The index is last.
    pub bundles: Vec<Compressed>,
    /// By their names on the hub.
    pub secrets: BTreeMap<String, MovedSecret>,
    pub ids: BTreeSet<ObjectId>,
}

impl Content {
    pub(super) fn new(target_namespace: &str, count: usize, warnings: Vec<String>) -> Self {
        let target_namespace = target_namespace.to_owned();
        Self {
            objects: Vec::new(),
            secrets: BTreeMap::new(),
            target_namespace,
            count,
            reruns: 0,
            warnings,
        }
    }

    pub(super) fn add(&mut self, id: ObjectId, manifest: Manifest, secret: Option<MovedSecret>) {
        self.secrets.extend(secret.map(|secret| (self.objects.len(), secret)));
        self.objects.push((id, manifest));
    }

    pub fn objects(&self) -> &[(ObjectId, Manifest)] {
        &self.objects
    }

    /// For an author who may not write Namespaces, and has been given those that it needs.
    pub fn leave_out_namespaces(&mut self) {
        let mut secrets = std::mem::take(&mut self.secrets);
        for (place, (id, manifest)) in std::mem::take(&mut self.objects).into_iter().enumerate() {
            if !id.is_namespace() {
                self.add(id, manifest, secrets.remove(&place));
            }
        }
        self.count = self.count.min(self.objects.len());
    }

    pub fn has_hook_jobs(&self) -> bool {
        self.objects.iter().any(|(id, manifest)| is_hook_job(id, manifest))
    }

    pub fn moved_secrets(&self) -> impl Iterator<Item = &MovedSecret> {
        self.secrets.values()
    }

    /// `name_on_hub` chooses among [`MovedSecret::names_on_hub`].
    pub fn pack(
        mut self,
        application: &str,
        name_on_hub: impl Fn(&MovedSecret) -> String,
    ) -> std::io::Result<Packed> {
        let mut secrets = BTreeMap::new();
        let mut sources = BTreeSet::new();
        let mut charts = BTreeSet::new();
        for (place, (id, manifest)) in self.objects.iter_mut().enumerate() {
            if !id.is_secret() && id.known_kind().pod_spec.is_none() {
                continue;
            }
            let mut object = manifest.parse()?;
            if self.reruns > 0 && is_hook_job(id, manifest) {
                object::annotate_pods(&mut object, RERUN_ANNOTATION, &self.reruns.to_string());
                *manifest = Manifest::new(&object)?;
            }
            if let Some(secret) = self.secrets.remove(&place) {
                let name = name_on_hub(&secret);
                object::annotate(&mut object, DATA_FROM_ANNOTATION, &name);
                *manifest = Manifest::new(&object)?;
                secrets.insert(name, secret);
            }
            sources.extend(json::annotation(&object, DATA_FROM_ANNOTATION).map(str::to_owned));
            charts.extend(json::label(&object, "helm.sh/chart").map(str::to_owned));
        }
        let bundles = bundle::pack(application, &self.objects, sources.iter().cloned().collect())?;
        let mut reference = BundleReference::default();
        reference.bundle = bundles.last().map(|index| index.name.clone()).unwrap_or_default();
        reference.secrets = sources.into_iter().collect();
        reference.target_namespace = self.target_namespace;
        reference.objects = self.count;
        reference.reruns = self.reruns;
        // With subcharts, the labels do not say which one is the parent.
        if let [only] = &Vec::from_iter(charts)[..] {
            reference.chart.clone_from(only);
        }
        Ok(Packed {
            reference,
            bundles,
            secrets,
            ids: self.objects.into_iter().map(|(id, _)| id).collect(),
        })
    }
}

fn is_hook_job(id: &ObjectId, manifest: &Manifest) -> bool {
    let is_hook = |object| json::annotation(&object, RUN_ON_ANNOTATION).is_some();
    id.known_kind().runs_once && manifest.parse().is_ok_and(is_hook)
}
