use std::fmt;

use kube::api::ObjectMeta;
use serde_json::Value;

/// An object's place. The namespace is empty for kinds that have none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn global(name: &str) -> Self {
        Self::new("", name)
    }

    pub fn of(object: &impl kube::Resource) -> Self {
        let metadata = object.meta();
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }

    /// The metadata of a new object in this place.
    pub fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.clone()),
            namespace: Some(self.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            ..ObjectMeta::default()
        }
    }

    pub fn of_json(object: &Value) -> Self {
        let field = |name| crate::json::metadata(object, name);
        Self::new(field("namespace"), field("name"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The name itself if it fits, and else its start with a digest of the whole.
pub fn shorten(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.to_owned();
    }
    let start: String = name.chars().take(most.saturating_sub(9)).collect();
    format!(
        "{}-{}",
        start.trim_end_matches(['.', '-']),
        crate::json::sha256_hex(name).chars().take(8).collect::<String>()
    )
}
