//! Takes in one object at a time, and keeps each only as text.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Map, Value, json};
use towline_api::{
    application::{
        INSTALL_WAVE_ANNOTATION, KEEP_ANNOTATION, REPLACE_ANNOTATION, RUN_ON_ANNOTATION,
        WAVE_ANNOTATION,
    },
    work::Manifest,
};
use towline_control::json;
use towline_kinds::scope;

use super::{
    checks::{self, Problem},
    content::Content,
    hooks::{self, Phase, Timing, Waves},
    secrets::{self, MovedSecret},
};
use crate::{
    limits::{Allowance, MAX_SECRETS, OverLimit},
    needs::Needs,
    object::{Lifecycle, ObjectId, RunOn, annotate},
    values,
};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    /// `place` is a file and a line, and the object if it can be named.
    #[error("{place}: {problem}")]
    Object { place: String, problem: Problem },
    #[error("{object} is given twice: in {first}, and in {second}")]
    Twice { object: String, first: String, second: String },
    #[error(
        "the input has no objects to apply, and so would remove everything. To do that, use `towline delete`"
    )]
    Empty,
}

pub struct Importer {
    objects: Vec<Imported>,
    allowance: Allowance,
    needs: Needs,
    /// How many Secrets have their data in the input.
    moved_secrets: usize,
    /// The groups and kinds that the input's CRDs define with no namespace.
    cluster_scoped: HashSet<(String, String)>,
    warnings: Vec<String>,
}

struct Imported {
    id: ObjectId,
    place: String,
    manifest: Manifest,
    phase: Phase,
    install_phase: Phase,
    is_kept: bool,
    secret_data: Option<Map<String, Value>>,
}

impl Default for Importer {
    fn default() -> Self {
        Self {
            objects: Vec::new(),
            allowance: Allowance::for_input(),
            needs: Needs::default(),
            moved_secrets: 0,
            cluster_scoped: HashSet::new(),
            warnings: Vec::new(),
        }
    }
}

impl Importer {
    /// Adds an object or a list of them. `place` says where it stands, for people.
    pub fn add(&mut self, mut document: Value, place: &str) -> Result<(), InputError> {
        let kind = document["kind"].as_str().unwrap_or_default();
        let is_list = kind == "List" || (kind.ends_with("List") && document["items"].is_array());
        if is_list {
            let items = match document["items"].take() {
                Value::Array(items) => items,
                Value::Null => Vec::new(),
                other => vec![other],
            };
            for (item, number) in items.into_iter().zip(1..) {
                self.add(item, &format!("{place}, item {number} of the List"))?;
            }
            return Ok(());
        }
        if document.is_null() {
            return Ok(());
        }
        self.add_object(&mut document, place).map_err(|problem| {
            let id = ObjectId::of(&document);
            let title = towline_api::abridge(id.to_string().trim_end_matches([' ', '/']), 200);
            let place =
                if id.kind.is_empty() { place.to_owned() } else { format!("{place}, {title}") };
            InputError::Object { place, problem }
        })
    }

    /// How many objects it has taken in.
    pub fn count(&self) -> usize {
        self.objects.len()
    }

    fn add_object(&mut self, object: &mut Value, place: &str) -> Result<(), Problem> {
        checks::check_and_clean(object)?;
        let id = ObjectId::of(object);
        let given = Manifest::new(object)?;
        self.allowance.take(given.as_str().len())?;
        self.needs.add(&given, object)?;
        let (phase, install_phase, run_on) = match hooks::timing(object)? {
            Timing::Written { phase, install_phase, run_on } => (phase, install_phase, run_on),
            Timing::LeftOut(hook) => {
                self.warnings
                    .push(format!("{id} is left out, because Towline runs no {hook} hook."));
                return Ok(());
            }
        };
        let secret_data = if id.is_secret() { secrets::take_data(object)? } else { None };
        self.moved_secrets += usize::from(secret_data.is_some());
        if self.moved_secrets + self.needs.secrets.len() > MAX_SECRETS {
            return Err(OverLimit::Secrets.into());
        }
        if values::texts_of(object).iter().any(|text| values::has_unknown(text))
            || secret_data.as_ref().is_some_and(secrets::has_unknown_placeholder)
        {
            self.warnings.push(format!(
                "{place}, {id}: \"${{cluster.\" is followed by none of name, labels.KEY, annotations.KEY and claims.KEY. It is left as it is."
            ));
        }
        let is_job = id.known_kind().runs_once;
        if is_job {
            annotate_unless_set(object, REPLACE_ANNOTATION, "true");
        }
        if let Some(run_on) = run_on.filter(|run_on| is_job || *run_on != RunOn::Revision) {
            annotate_unless_set(object, RUN_ON_ANNOTATION, run_on.word());
        }
        if hooks::is_kept(object) {
            annotate_unless_set(object, KEEP_ANNOTATION, "true");
        }
        self.note_scope(&id, object);
        self.objects.push(Imported {
            id,
            place: place.to_owned(),
            manifest: Manifest::new(object)?,
            phase,
            install_phase,
            is_kept: Lifecycle::of(object)?.is_kept,
            secret_data,
        });
        Ok(())
    }

    fn note_scope(&mut self, id: &ObjectId, object: &Value) {
        let spec = &object["spec"];
        if id.is_crd()
            && spec["scope"] == "Cluster"
            && let (Some(group), Some(kind)) =
                (spec["group"].as_str(), spec["names"]["kind"].as_str())
        {
            self.cluster_scoped.insert((group.to_owned(), kind.to_owned()));
        }
    }

    /// Objects that name no namespace get `target_namespace`. A cluster that knows their kind to have
    /// none takes it off again.
    pub fn finish(mut self, target_namespace: &str) -> Result<Content, InputError> {
        if self.objects.is_empty() {
            return Err(InputError::Empty);
        }
        let mut by_id = BTreeMap::<ObjectId, Imported>::new();
        for mut object in std::mem::take(&mut self.objects) {
            object.id.key.namespace = self.namespace_of(&object.id, target_namespace);
            if let Some(first) = by_id.get(&object.id) {
                return Err(InputError::Twice {
                    object: object.id.to_string(),
                    first: first.place.clone(),
                    second: object.place,
                });
            }
            by_id.insert(object.id.clone(), object);
        }
        let count = by_id.len();
        let mut kept_namespaces: BTreeSet<_> = by_id
            .values()
            .filter(|object| object.is_kept)
            .map(|object| object.id.key.namespace.clone())
            .collect();
        kept_namespaces.insert(target_namespace.to_owned());
        if by_id.keys().any(|id| id.key.namespace == target_namespace) {
            let namespace = created_namespace(target_namespace)?;
            by_id.entry(namespace.id.clone()).or_insert(namespace);
        }
        let waves = Waves::new(
            by_id.values().flat_map(|object| [object.phase, object.install_phase]).collect(),
        );

        let mut content = Content::new(target_namespace, count, self.warnings);
        for (id, mut object) in by_id {
            // Deleting a Namespace would delete the objects that are to stay.
            let must_stay = id.is_namespace() && kept_namespaces.contains(&id.key.name);
            let manifest = object.completed(&waves, must_stay);
            let manifest = manifest
                .map_err(|problem| InputError::Object { place: object.place.clone(), problem })?;
            let secret =
                object.secret_data.take().map(|data| MovedSecret { key: id.key.clone(), data });
            content.add(id, manifest, secret);
        }
        Ok(content)
    }

    fn namespace_of(&self, id: &ObjectId, target_namespace: &str) -> String {
        let ObjectId { group, kind, key } = id;
        if scope::is_cluster_scoped(group, kind)
            || self.cluster_scoped.contains(&(group.clone(), kind.clone()))
        {
            String::new()
        } else if key.namespace.is_empty() {
            target_namespace.to_owned()
        } else {
            key.namespace.clone()
        }
    }
}

impl Imported {
    /// With its namespace and its wave.
    fn completed(&self, waves: &Waves, must_stay: bool) -> Result<Manifest, Problem> {
        let mut object = self.manifest.parse()?;
        let metadata = json::map_at(&mut object, &["metadata"]);
        match self.id.key.namespace.as_str() {
            "" => metadata.remove("namespace"),
            namespace => metadata.insert("namespace".into(), namespace.into()),
        };
        let is_definition = self.id.is_namespace() || self.id.is_crd();
        let wave = waves.of(self.phase, is_definition);
        if wave != 0 {
            annotate(&mut object, WAVE_ANNOTATION, &wave.to_string());
        }
        let install_wave = waves.of(self.install_phase, is_definition);
        if install_wave != wave {
            annotate(&mut object, INSTALL_WAVE_ANNOTATION, &install_wave.to_string());
        }
        if must_stay {
            annotate(&mut object, KEEP_ANNOTATION, "true");
        }
        Ok(Manifest::new(&object)?)
    }
}

/// A Namespace that is created where it is missing, and is otherwise left as it is.
fn created_namespace(name: &str) -> Result<Imported, InputError> {
    let annotations = json!({ RUN_ON_ANNOTATION: RunOn::Install.word() });
    let object = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "annotations": annotations } });
    let place = "the target namespace".to_owned();
    let manifest = Manifest::new(&object)
        .map_err(|error| InputError::Object { place: place.clone(), problem: error.into() })?;
    Ok(Imported {
        id: ObjectId::of(&object),
        place,
        manifest,
        phase: Phase::Main(None),
        install_phase: Phase::Main(None),
        is_kept: true,
        secret_data: None,
    })
}

fn annotate_unless_set(object: &mut Value, key: &str, value: &str) {
    if json::annotation(object, key).is_none() {
        annotate(object, key, value);
    }
}
