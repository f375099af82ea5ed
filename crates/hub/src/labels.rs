//! The labels of a cached object. The hub caches several objects for each cluster, and a map would
//! take over half a kilobyte for each.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Labels(Box<[(Box<str>, Box<str>)]>);

impl Labels {
    pub(crate) fn of(object: &Value) -> Self {
        let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
        let pairs = labels.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
        let pairs: Vec<_> = pairs.collect();
        // With its length known, the list is allocated once and fits exactly.
        Self(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(held, _)| *held == key).map(|(_, value)| value)
    }

    /// Labels that others have added make no difference.
    pub(crate) fn include(
        &self,
        wanted: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> bool {
        wanted.into_iter().all(|(key, value)| self.get(key.as_ref()) == Some(value.as_ref()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}
