//! A kubeconfig file's fields, as written.

use std::collections::{BTreeMap, btree_map::Entry};

use serde::Deserialize;
use serde_json::Value;

/// The named entries of one file.
#[derive(Default)]
pub(super) struct Document {
    pub(super) current_context: Option<String>,
    pub(super) clusters: BTreeMap<String, Cluster>,
    pub(super) users: BTreeMap<String, User>,
    pub(super) contexts: BTreeMap<String, Context>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a mapping")]
struct Written {
    current_context: String,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
    contexts: Vec<Named<Context>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping")]
struct Named<T: Default> {
    name: String,
    #[serde(rename = "cluster", alias = "user", alias = "context")]
    entry: T,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a mapping")]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) certificate_authority: String,
    pub(super) certificate_authority_data: String,
    pub(super) proxy_url: String,
    pub(super) tls_server_name: String,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) disable_compression: bool,
    pub(super) extensions: Vec<Value>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a mapping")]
pub(super) struct User {
    pub(super) client_certificate: String,
    pub(super) client_certificate_data: String,
    pub(super) client_key: String,
    pub(super) client_key_data: String,
    pub(super) token: String,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: String,
    pub(super) username: String,
    pub(super) password: String,
    #[serde(rename = "as")]
    pub(super) as_user: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: BTreeMap<String, Vec<String>>,
    pub(super) exec: Option<Exec>,
    pub(super) auth_provider: Option<Value>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a mapping")]
pub(super) struct Exec {
    pub(super) api_version: String,
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<Variable>,
    pub(super) install_hint: String,
    pub(super) provide_cluster_info: bool,
    pub(super) interactive_mode: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, expecting = "a mapping")]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, expecting = "a mapping")]
pub(super) struct Context {
    pub(super) cluster: String,
    pub(super) user: String,
    pub(super) namespace: String,
}

impl Document {
    /// Several YAML documents in one file are merged, unless they disagree.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut merged = Self::default();
        for mut value in crate::from_yaml(bytes)? {
            drop_nulls(&mut value);
            merged.add(typed(value)?)?;
        }
        Ok(merged)
    }

    fn add(&mut self, written: Written) -> Result<(), String> {
        let current = written.current_context;
        if !current.is_empty() && *self.current_context.get_or_insert(current.clone()) != current {
            return Err("current-context: differs between the file's documents".into());
        }
        add_all(&mut self.clusters, written.clusters, "clusters")?;
        add_all(&mut self.users, written.users, "users")?;
        add_all(&mut self.contexts, written.contexts, "contexts")
    }
}

fn add_all<T: Default + PartialEq>(
    known: &mut BTreeMap<String, T>,
    entries: Vec<Named<T>>,
    list: &str,
) -> Result<(), String> {
    for Named { name, entry } in entries {
        match known.entry(name) {
            Entry::Vacant(vacant) => drop(vacant.insert(entry)),
            Entry::Occupied(first) if *first.get() == entry => {}
            Entry::Occupied(first) => {
                return Err(format!("{list}: two different entries are named {:?}", first.key()));
            }
        }
    }
    Ok(())
}

fn typed(value: Value) -> Result<Written, String> {
    if !value.is_object() {
        return Err(
            "is not a kubeconfig: expected a mapping with clusters, users and contexts".into()
        );
    }
    serde_path_to_error::deserialize(value).map_err(|error| {
        // serde's message quotes the value that it found, so only its end is kept.
        let message = error.inner().to_string();
        let expected = match message.rsplit_once(", expected ").map(|(_, expected)| expected) {
            Some("a string") => "text (put it in quotes if it looks like a number or yes/no)",
            Some("a boolean") => "true or false, without quotes",
            Some("a sequence") => "a list",
            _ => "a mapping",
        };
        format!("{}: must be {expected}", error.path())
    })
}

/// A key with no value is the same as no key.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
