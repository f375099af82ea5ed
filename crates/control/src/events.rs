//! Warning Events about objects that a controller cannot handle, where `kubectl describe` shows
//! them. Nothing waits for one, and one that cannot be written is dropped.

use std::{
    sync::{Mutex, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use serde_json::json;
use tokio::time::Instant;
use towline_connect::RequestError;

use crate::{Allowance, Key, Objects, json, lock};

/// The server takes 1,024 bytes.
const MAX_NOTE_CHARS: usize = 250;
const BURST: u32 = 25;
const BETWEEN_EVENTS: Duration = Duration::from_secs(10);

struct Reporter {
    program: &'static str,
    allowance: Mutex<Allowance>,
}

static REPORTER: OnceLock<Reporter> = OnceLock::new();

/// Lets this process record Events, as `hub`, `agent` or `operator`. Commands that only read have
/// caches too, and must record none.
pub fn report_as(program: &'static str) {
    let allowance = Mutex::new(Allowance::new(BURST, BETWEEN_EVENTS));
    let _ = REPORTER.set(Reporter { program, allowance });
}

pub(crate) fn warn(objects: &Objects, key: &Key, reason: &'static str, note: &str) {
    let Some(reporter) = REPORTER.get() else { return };
    if !lock(&reporter.allowance).take(Instant::now()) {
        return;
    }
    let objects = objects.clone();
    let key = key.clone();
    let note: String = note.chars().take(MAX_NOTE_CHARS).collect();
    tokio::spawn(async move {
        if let Err(error) = record(reporter.program, &objects, &key, reason, &note).await {
            tracing::debug!("cannot record an Event about {key}: {error}");
        }
    });
}

async fn record(
    program: &str,
    objects: &Objects,
    key: &Key,
    reason: &str,
    note: &str,
) -> Result<(), RequestError> {
    // `kubectl describe` finds Events by the object's kind and UID.
    let Some(object) = objects.get_partial(key).await? else { return Ok(()) };
    let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
    let event = json!({
        "metadata": { "namespace": namespace, "generateName": format!("towline-{program}-") },
        "eventTime": format!("{:.6}", Timestamp::now()),
        "reportingController": format!("towline.dev/{program}"),
        "reportingInstance": program,
        "regarding": {
            "apiVersion": object["apiVersion"],
            "kind": object["kind"],
            "namespace": key.namespace,
            "name": key.name,
            "uid": json::metadata(&object, "uid"),
        },
        "type": "Warning",
        "action": "Reconcile",
        "reason": reason,
        "note": note,
    });
    Objects::of::<Event>(objects.client()).create(&event).await.map(drop)
}
