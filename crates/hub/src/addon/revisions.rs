//! Keeps the contents of each config that a cluster has been given. A cluster that waits for its turn
//! still needs its certificates renewed and its hooks run, after the config is edited or deleted.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_api::names::ADDON_NAME_LABEL;
use towline_control::{Cache, Failure, Indexed, Key, Objects, Scope, Step, json};

use super::config::Config;
use crate::NAMESPACE;

const HASH_ANNOTATION: &str = "towline.dev/spec-hash";
const NAME_PREFIX: &str = "addon-";

pub(super) struct Revisions {
    /// By the name of their add-on.
    pub(super) index: Indexed<String, Config>,
}

/// The add-on that a revision belongs to.
pub(super) fn addon_of(key: &Key) -> String {
    let rest = key.name.strip_prefix(NAME_PREFIX).unwrap_or_default();
    rest.rsplit_once('-').map_or("", |(addon, _)| addon).to_owned()
}

fn key_of(addon: &str, hash: &str) -> Key {
    Key::new(NAMESPACE, &format!("{NAME_PREFIX}{addon}-{hash:.20}"))
}

impl Revisions {
    pub(super) fn watch(client: &Client) -> Self {
        let read = |revision: Value| {
            Some(Config {
                hash: json::annotation(&revision, HASH_ANNOTATION)?.to_owned(),
                generation: revision["revision"].as_i64()?,
                contents: Deserialize::deserialize(&revision["data"]).ok()?,
            })
        };
        let scope = Scope { namespace: NAMESPACE.into(), ..Scope::labels(ADDON_NAME_LABEL) };
        let cache = Cache::start(Objects::of::<ControllerRevision>(client), scope, read);
        Self { index: Indexed::new(cache, |key, _| addon_of(key)) }
    }

    pub(super) fn get(&self, addon: &str, hash: &str) -> Option<Arc<Config>> {
        self.index.cache.get(&key_of(addon, hash)).filter(|config| config.hash == hash)
    }

    pub(super) async fn store(&self, addon: &str, config: &Config) -> Result<(), Failure> {
        let key = key_of(addon, &config.hash);
        let stored = self.index.cache.get(&key);
        if stored.is_some_and(|stored| config.moves_to_default() && !stored.moves_to_default()) {
            // A revision's data cannot be changed.
            self.delete(&key).await?;
        } else if !self.index.cache.is_absent(&key) {
            return Ok(());
        }
        let mut metadata = key.metadata();
        metadata.labels = Some([(ADDON_NAME_LABEL.into(), addon.into())].into());
        metadata.annotations = Some([(HASH_ANNOTATION.into(), config.hash.clone())].into());
        let revision =
            json!({ "metadata": metadata, "revision": config.generation, "data": config.contents });
        let created = self.index.cache.objects().create(&revision).await;
        self.index.cache.absorb(created.step(format_args!("create ControllerRevision {key}"))?);
        Ok(())
    }

    pub(super) async fn delete_all_but(
        &self,
        addon: &str,
        hashes: &HashSet<&str>,
    ) -> Result<(), Failure> {
        for (key, config) in self.index.of(&addon.to_owned()) {
            if !hashes.contains(config.hash.as_str()) {
                self.delete(&key).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, key: &Key) -> Result<(), Failure> {
        let deleted = self.index.cache.objects().delete(key, Value::Null).await;
        deleted.map(drop).step(format_args!("delete ControllerRevision {key}"))
    }
}
