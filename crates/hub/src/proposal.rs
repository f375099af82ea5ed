//! Reading the hub as it would be if some objects were applied.

use std::collections::BTreeMap;

use kube::{Client, Resource};
use serde_json::Value;
use towline_control::{Failure, Key, Kind, Scope, Step};

/// Whole objects, each in place of its stored namesake.
#[derive(Default)]
pub struct Proposal(pub Vec<Value>);

impl Proposal {
    pub fn of_kind<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(|object| kind.is_that_of(object))
    }

    pub fn touches<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.of_kind(&Kind::of::<K>()).next().is_some()
    }

    /// With no namespace, those of all.
    pub async fn list(
        &self,
        client: &Client,
        kind: &Kind,
        namespace: &str,
    ) -> Result<BTreeMap<Key, Value>, Failure> {
        let mut all = BTreeMap::new();
        let mut keep = |object: Value| drop(all.insert(Key::of_json(&object), object));
        let listed = kind.objects(client).list(&Scope::namespace(namespace), &mut keep).await;
        listed.step(format_args!("list {}", kind.plural))?;
        let is_within =
            |object: &&Value| ["", &Key::of_json(object).namespace].contains(&namespace);
        self.of_kind(kind).filter(is_within).cloned().for_each(keep);
        Ok(all)
    }
}
