//! Takes the data out of a Secret's manifest, so that it is stored in a Secret on the hub.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};
use towline_api::application::{DATA_FROM_ANNOTATION, DATA_VALUES_ANNOTATION};
use towline_control::{Key, json, shorten};

use super::checks::{self, Problem};
use crate::{object, values};

const MAX_SECRET_BYTES: usize = 1 << 20;
const MAX_STEM_CHARS: usize = 100;

pub struct MovedSecret {
    /// The Secret on the clusters.
    pub key: Key,
    /// In base64.
    pub data: Map<String, Value>,
}

impl MovedSecret {
    /// The names that its data may have on the hub, in the order in which to try them. Each version of
    /// the data has a Secret of its own, so that a canary gets it first and `undo` brings it back. No
    /// name depends on the data, since a digest would let others guess a weak password.
    pub fn names_on_hub(&self, application: &str) -> impl Iterator<Item = String> + use<> {
        let stem = self.stem_on_hub(application);
        (1_u64..).map(move |version| format!("{stem}{version}"))
    }

    /// What all of those names start with.
    pub fn stem_on_hub(&self, application: &str) -> String {
        let plain = self.key.name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let digest: String =
            json::sha256_hex(format!("{application}/{}", self.key)).chars().take(6).collect();
        let stem = shorten(&format!("{application}-{plain}"), MAX_STEM_CHARS);
        format!("{stem}-{digest}-")
    }
}

/// Nothing for a Secret with no data.
pub(super) fn take_data(secret: &mut Value) -> Result<Option<Map<String, Value>>, Problem> {
    let mut data = Map::new();
    let mut uses = values::Uses::new();
    let mut size = 0;
    // As on a server, `stringData` wins.
    for field in ["data", "stringData"] {
        checks::check_texts(secret.get(field), field)?;
        let Some(Value::Object(entries)) = json::map_at(secret, &[]).remove(field) else {
            continue;
        };
        for (key, value) in entries {
            let text = value.as_str().unwrap_or_default();
            let bytes = match field {
                // Kubernetes skips line breaks, which `base64` puts into long values.
                "data" => BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok(),
                _ => Some(text.into()),
            };
            let bytes = bytes.ok_or_else(|| Problem::NoBase64(key.clone()))?;
            values::note_uses(str::from_utf8(&bytes).unwrap_or_default(), &mut uses);
            if str::from_utf8(&bytes).is_ok_and(|text| text.contains(values::START)) {
                object::annotate(secret, DATA_VALUES_ANNOTATION, &values::placeholders(&uses));
            }
            size += bytes.len();
            data.insert(key, BASE64_STANDARD.encode(bytes).into());
        }
    }
    if data.is_empty() {
        return Ok(None);
    }
    if json::annotation(secret, DATA_FROM_ANNOTATION).is_some() {
        return Err(Problem::TwoSources);
    }
    if size > MAX_SECRET_BYTES {
        return Err(Problem::SecretTooLarge);
    }
    Ok(Some(data))
}

pub(super) fn has_unknown_placeholder(data: &Map<String, Value>) -> bool {
    let mut decoded =
        data.values().filter_map(|entry| BASE64_STANDARD.decode(entry.as_str()?).ok());
    decoded.any(|bytes| str::from_utf8(&bytes).is_ok_and(values::has_unknown))
}
