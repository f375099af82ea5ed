//! The namespaces that the cluster's sets ask for. One that is dropped is relabelled, never deleted.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use towline_api::{Condition, cluster::ManagedNamespace};
use towline_connect::RequestError;
use towline_control::{Cache, Key, Next, Objects, Queue, Scope};

use crate::session::Session;

const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Namespaces {
    label: String,
    /// The labels of each namespace that this hub has ever asked for.
    cache: Cache<Value>,
}

impl Namespaces {
    pub(super) fn watch(session: &Session<'_>, queue: &Queue<&'static str>) -> Self {
        let hub: String = session.identity.borrow().hub_hash.chars().take(63).collect();
        let label = format!("clusterset.open-cluster-management.io/{hub}");
        let scope = Scope::labels(&label).metadata_only();
        let cache = Cache::start(Objects::of::<Namespace>(session.local), scope, |n| {
            Some(n["metadata"]["labels"].clone())
        });
        super::wake(queue, &cache);
        Self { label, cache }
    }

    pub(super) async fn report(&self, wanted: &mut [ManagedNamespace], now: Timestamp) -> Next {
        if !self.cache.is_current().await {
            return Next::After(RETRY);
        }
        let mut next = Next::Idle;
        for (key, _) in self.cache.all() {
            if !wanted.iter().any(|entry| entry.name == key.name)
                && self.mark(&key, "false").await.is_err()
            {
                next = Next::After(RETRY);
            }
        }
        for entry in wanted {
            let condition = match self.mark(&Key::global(&entry.name), "true").await {
                Ok(()) => Condition::new(
                    "NamespaceAvailable",
                    true,
                    "NamespaceApplied",
                    "The namespace exists.",
                ),
                Err(error) => {
                    next = Next::After(RETRY);
                    Condition::new(
                        "NamespaceAvailable",
                        false,
                        "NamespaceApplyFailed",
                        error.to_string(),
                    )
                }
            };
            entry.conditions.set(condition, now);
        }
        next
    }

    async fn mark(&self, key: &Key, value: &str) -> Result<(), RequestError> {
        if self.cache.get(key).is_some_and(|labels| labels[&self.label] == value) {
            return Ok(());
        }
        let namespace =
            json!({ "metadata": { "name": key.name, "labels": { &self.label: value } } });
        let written = match self.cache.objects().merge(key, &namespace).await {
            Err(error) if error.is_not_found() && value == "true" => {
                self.cache.objects().create(&namespace).await
            }
            merged => merged,
        };
        self.cache.absorb(written?);
        Ok(())
    }
}
