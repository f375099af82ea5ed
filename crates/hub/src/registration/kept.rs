//! RBAC objects that the hub keeps as it wants them. Only a digest of each is held in memory.

use std::{collections::BTreeMap, marker::PhantomData};

use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use towline_api::names::CLUSTER_NAME_LABEL;
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Key, Objects, Scope, Step, install::FIELD_MANAGER, json};

pub(super) struct Kept<K> {
    pub(super) cache: Cache<Outline>,
    kind: PhantomData<K>,
}

#[derive(PartialEq)]
pub(super) struct Outline {
    pub(super) labels: BTreeMap<String, String>,
    grants: String,
    terminating: bool,
}

impl Outline {
    fn of(object: &Value) -> Self {
        let grants = json!([object["rules"], object["roleRef"], json::items(&object["subjects"])]);
        Self {
            labels: serde_json::from_value(object["metadata"]["labels"].clone())
                .unwrap_or_default(),
            grants: json::digest(&grants),
            terminating: json::is_terminating(object),
        }
    }

    pub(super) fn cluster(_: &Key, outline: &Self) -> String {
        outline.labels.get(CLUSTER_NAME_LABEL).cloned().unwrap_or_default()
    }
}

impl<K: Resource<DynamicType = ()> + Serialize> Kept<K> {
    pub(super) fn new(client: &Client) -> Self {
        let (objects, scope) = (Objects::of::<K>(client), Scope::labels(CLUSTER_NAME_LABEL));
        Self {
            cache: Cache::start(objects, scope, |object| Some(Outline::of(&object))),
            kind: PhantomData,
        }
    }

    pub(super) async fn ensure(
        &self,
        mut object: K,
        labels: &BTreeMap<String, String>,
    ) -> Result<(), Failure> {
        for (key, value) in labels {
            object.labels_mut().entry(key.clone()).or_insert_with(|| value.clone());
        }
        let key = Key::of(&object);
        let step = format!("write {} {key}", K::kind(&()));
        let object = serde_json::to_value(object).step(&step)?;
        let wanted = Outline::of(&object);
        match self.cache.get(&key) {
            Some(held) if held.terminating => self.remove(&key).await?,
            Some(held)
                if held.grants == wanted.grants
                    && wanted
                        .labels
                        .iter()
                        .all(|(key, value)| held.labels.get(key) == Some(value)) =>
            {
                return Ok(());
            }
            _ => {}
        }
        // A creation costs the server much less than an apply.
        let objects = self.cache.objects();
        let created =
            if self.cache.is_absent(&key) { Some(objects.create(&object).await) } else { None };
        let written = match created
            .filter(|created| !created.as_ref().is_err_and(RequestError::is_conflict))
        {
            Some(created) => created,
            None => objects.apply(&object, FIELD_MANAGER, true).await,
        };
        self.cache.absorb(written.step(&step)?);
        Ok(())
    }

    /// Deletes the object at once, whatever holds it.
    pub(super) async fn remove(&self, key: &Key) -> Result<(), Failure> {
        if self.cache.is_absent(key) {
            return Ok(());
        }
        let (objects, step) = (self.cache.objects(), format!("delete {} {key}", K::kind(&())));
        if objects.delete(key, Value::Null).await.step(&step)?.is_some() {
            objects.merge(key, &json!({ "metadata": { "finalizers": null } })).await.step(&step)?;
        }
        Ok(())
    }
}
