//! Applies and deletes the RBAC objects of one kind. Only a digest of each is held in memory.

use std::{collections::BTreeMap, marker::PhantomData};

use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Key, Objects, Scope, Step, install::FIELD_MANAGER, json};

use crate::labels::Labels;

pub(crate) struct RbacApplier<'a, K> {
    pub(crate) cache: Cache<RbacSummary>,
    /// Added to every object that does not set the same key itself.
    extra_labels: &'a BTreeMap<String, String>,
    kind: PhantomData<K>,
}

/// What the cache keeps of a role or a binding.
#[derive(PartialEq)]
pub(crate) struct RbacSummary {
    labels: Labels,
    /// A digest of the rules, the role reference and the subjects.
    grants: Box<str>,
    is_terminating: bool,
}

impl RbacSummary {
    fn of(object: &Value) -> Self {
        let grants = json!([object["rules"], object["roleRef"], json::items(&object["subjects"])]);
        Self {
            labels: Labels::of(object),
            grants: json::digest(&grants).as_str().into(),
            is_terminating: json::is_terminating(object),
        }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    fn satisfies(&self, wanted: &Self) -> bool {
        self.grants == wanted.grants && self.labels.include(wanted.labels.iter())
    }
}

impl<'a, K: Resource<DynamicType = ()> + Serialize> RbacApplier<'a, K> {
    /// For the objects that have `label`.
    pub(crate) fn new(
        client: &Client,
        label: &str,
        extra_labels: &'a BTreeMap<String, String>,
    ) -> Self {
        let scope = Scope::labels(label);
        let summarize = |object| Some(RbacSummary::of(&object));
        let cache = Cache::start(Objects::of::<K>(client), scope, summarize);
        Self { cache, extra_labels, kind: PhantomData }
    }

    /// An object that cannot be read counts as existing.
    pub(crate) fn exists(&self, key: &Key) -> bool {
        !self.cache.is_absent(key)
    }

    /// Writes the object unless it is already as wanted.
    pub(crate) async fn apply(&self, mut object: K) -> Result<(), Failure> {
        for (key, value) in self.extra_labels {
            object.labels_mut().entry(key.clone()).or_insert_with(|| value.clone());
        }
        let key = Key::of(&object);
        let step = format!("write {} {key}", K::kind(&()));
        let object = serde_json::to_value(object).step(&step)?;
        if let Some(live) = self.cache.get(&key) {
            if live.is_terminating {
                self.delete(&key).await?;
            } else if live.satisfies(&RbacSummary::of(&object)) {
                return Ok(());
            }
        }
        let written = self.write(&key, &object).await.step(&step)?;
        self.cache.absorb(written);
        Ok(())
    }

    async fn write(&self, key: &Key, object: &Value) -> Result<Value, RequestError> {
        let objects = self.cache.objects();
        // A creation costs the server much less than an apply.
        if !self.exists(key) {
            match objects.create(object).await {
                Err(error) if error.is_conflict() => {}
                created => return created,
            }
        }
        match objects.apply(object, FIELD_MANAGER, true).await {
            // A binding cannot be given another role.
            Err(error) if error.code() == Some(422) && error.to_string().contains("roleRef") => {
                objects.delete(key, Value::Null).await?;
                objects.create(object).await
            }
            applied => applied,
        }
    }

    /// Deletes the object at once, whatever finalizers it has.
    pub(crate) async fn delete(&self, key: &Key) -> Result<(), Failure> {
        if !self.exists(key) {
            return Ok(());
        }
        let objects = self.cache.objects();
        let step = format!("delete {} {key}", K::kind(&()));
        let terminating = objects.delete(key, Value::Null).await.step(&step)?;
        if terminating.is_some() {
            objects.merge(key, &json!({ "metadata": { "finalizers": null } })).await.step(&step)?;
        }
        Ok(())
    }
}
