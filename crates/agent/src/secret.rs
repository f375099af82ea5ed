//! Secrets as the agent uses them: named byte strings, changed key by key.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step, json};
use towline_pki::{Certificate, PrivateKey};

use crate::certificate_request::KeyPair;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct SecretContents {
    pub(crate) data: BTreeMap<String, Vec<u8>>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

impl SecretContents {
    pub(crate) fn read(mut secret: Value) -> Option<Self> {
        let map = |value: &mut Value| -> BTreeMap<String, String> {
            serde_json::from_value(value.take()).unwrap_or_default()
        };
        let decode =
            |(key, text): (String, String)| Some((key, BASE64_STANDARD.decode(text).ok()?));
        Some(Self {
            data: map(&mut secret["data"]).into_iter().map(decode).collect::<Option<_>>()?,
            labels: map(&mut secret["metadata"]["labels"]),
            annotations: map(&mut secret["metadata"]["annotations"]),
        })
    }

    pub(crate) fn bytes(&self, key: &str) -> &[u8] {
        self.data.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.bytes(key)).ok().map(str::trim).filter(|text| !text.is_empty())
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.bytes(key)).ok()
    }

    /// `tls.crt` and `tls.key`, if both are readable and belong together.
    pub(crate) fn key_pair(&self) -> Option<KeyPair> {
        let certificate = Certificate::from_pem(self.bytes("tls.crt")).ok()?;
        let key = PrivateKey::from_pem(self.bytes("tls.key")).ok()?;
        certificate.is_for(&key).then_some(KeyPair { certificate, key })
    }
}

pub(crate) fn watch(client: &Client, scope: Scope) -> Cache<SecretContents> {
    Cache::start(Objects::of::<Secret>(client), scope, SecretContents::read)
}

/// Keys to set, or with no value, to remove. All others are kept.
#[derive(Default)]
pub(crate) struct SecretPatch {
    pub(crate) data: Vec<(&'static str, Option<Vec<u8>>)>,
    pub(crate) labels: Vec<(&'static str, String)>,
    pub(crate) annotations: Vec<(&'static str, Option<String>)>,
}

impl SecretPatch {
    pub(crate) fn set(key: &'static str, value: impl Into<Vec<u8>>) -> Self {
        Self { data: vec![(key, Some(value.into()))], ..Self::default() }
    }

    pub(crate) fn remove(key: &'static str) -> Self {
        Self { data: vec![(key, None)], ..Self::default() }
    }

    /// With no value, it removes the key.
    pub(crate) fn json(key: &'static str, value: Option<&impl Serialize>) -> Self {
        let text = value.map(|value| json!(value).to_string().into());
        Self { data: vec![(key, text)], ..Self::default() }
    }

    /// The data of a Secret that has `before`, once it is patched.
    pub(crate) fn data_after(
        &self,
        before: &BTreeMap<String, Vec<u8>>,
    ) -> BTreeMap<String, Vec<u8>> {
        let mut after = before.clone();
        for (key, value) in &self.data {
            match value {
                Some(value) => after.insert((*key).to_owned(), value.clone()),
                None => after.remove(*key),
            };
        }
        after
    }

    fn is_applied_to(&self, live: &SecretContents) -> bool {
        self.data.iter().all(|(key, value)| live.data.get(*key) == value.as_ref())
            && self.labels.iter().all(|(key, value)| live.labels.get(*key) == Some(value))
            && self
                .annotations
                .iter()
                .all(|(key, value)| live.annotations.get(*key) == value.as_ref())
    }

    /// Writes the patch unless the Secret already matches it. The Secret is created if it is missing.
    pub(crate) async fn write(
        &self,
        secrets: &Cache<SecretContents>,
        key: &Key,
    ) -> Result<(), Failure> {
        if self.is_applied_to(&secrets.get(key).unwrap_or_default()) {
            return Ok(());
        }
        let encode = |bytes: &Vec<u8>| BASE64_STANDARD.encode(bytes);
        let mut secret = json!({
            "metadata": {
                "namespace": key.namespace,
                "name": key.name,
                "labels": self.labels.iter().cloned().collect::<Value>(),
                "annotations": self.annotations.iter().cloned().collect::<Value>(),
            },
            "data": self.data.iter().map(|(key, value)| (*key, value.as_ref().map(encode))).collect::<Value>(),
        });
        let written = match secrets.objects().merge(key, &secret).await {
            Err(error) if error.is_not_found() => {
                for path in [&["data"][..], &["metadata", "annotations"]] {
                    json::map_at(&mut secret, path).retain(|_, value| !value.is_null());
                }
                secrets.objects().create(&secret).await
            }
            merged => merged,
        };
        secrets.absorb(written.step(format_args!("write Secret {key}"))?);
        Ok(())
    }
}

/// A cache of one Secret.
pub(crate) struct WatchedSecret {
    pub(crate) cache: Cache<SecretContents>,
    pub(crate) key: Key,
}

impl WatchedSecret {
    /// Returns once the Secret, or its absence, is known.
    pub(crate) async fn open(client: &Client, namespace: &str, name: &str) -> Self {
        let key = Key::new(namespace, name);
        let cache = watch(client, Scope::named(&key));
        cache.synced().await;
        Self { cache, key }
    }

    /// The contents are empty if the Secret is missing.
    pub(crate) fn contents(&self) -> Arc<SecretContents> {
        self.cache.get(&self.key).unwrap_or_default()
    }

    pub(crate) async fn write(&self, patch: &SecretPatch) -> Result<(), Failure> {
        patch.write(&self.cache, &self.key).await
    }
}
