use std::fmt;

use kube::{Client, Resource};
use serde::Serialize;
use serde_json::Value;

use crate::{Key, Objects};

/// A typed object as JSON, so that objects of several kinds fit in one list.
#[derive(Clone, PartialEq)]
pub struct Manifest {
    pub kind: Kind,
    pub body: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub name: String,
    pub plural: String,
}

impl Kind {
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self {
            group: K::group(&()).into(),
            version: K::version(&()).into(),
            name: K::kind(&()).into(),
            plural: K::plural(&()).into(),
        }
    }

    pub fn of_object<K: Resource<DynamicType = ()>>(_: &K) -> Self {
        Self::of::<K>()
    }

    /// In any version.
    pub fn is_that_of(&self, object: &Value) -> bool {
        object["kind"] == *self.name && crate::json::group(object) == self.group
    }

    pub fn objects(&self, client: &Client) -> Objects {
        Objects::new(client, &self.group, &self.version, &self.plural)
    }
}

impl Manifest {
    pub fn of<K: Resource<DynamicType = ()> + Serialize>(object: &K) -> Self {
        // Kubernetes' types have only text keys, so they always serialise.
        Self { kind: Kind::of::<K>(), body: serde_json::to_value(object).unwrap_or_default() }
    }

    pub fn key(&self) -> Key {
        Key::of_json(&self.body)
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.key())
    }
}

/// Without the body, which may be a Secret's.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
