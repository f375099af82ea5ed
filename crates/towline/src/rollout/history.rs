//! `rollout history`.

use anyhow::Result;
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use towline_api::{
    application::{APPLICATION_LABEL, BundleReference, StandIn},
    replica_set::ManifestWorkReplicaSet,
};
use towline_inspect::revisions;

use crate::{
    flags::Report,
    output::{say, table},
};

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    revision: u64,
    present: bool,
    first_used: Option<Timestamp>,
    template_revision: String,
    objects: usize,
    chart: String,
}

pub(super) async fn print(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
    format: Report,
) -> Result<()> {
    let mut entries = Vec::new();
    for (number, revision) in revisions::list(client, rollout).await? {
        let template = &revision.spec.template;
        let reference = BundleReference::of(template).and_then(Result::ok);
        entries.push(Entry {
            revision: number,
            present: *template == rollout.spec.manifest_work_template,
            first_used: revision.creation_timestamp().map(|time| time.0),
            template_revision: revision.name_any(),
            objects: reference.as_ref().map_or(template.workload.manifests.len(), |it| it.objects),
            chart: reference.map(|it| it.chart).unwrap_or_default(),
        });
    }
    if format == Report::Json {
        return say!("{}", serde_json::to_string_pretty(&entries)?);
    }
    let header = ["REVISION", "FIRST USED", "TEMPLATEREVISION", "OBJECTS", "CHART"];
    let columns = if rollout.labels().contains_key(APPLICATION_LABEL) { 5 } else { 3 };
    let row = |entry: Entry| {
        let mut cells = vec![
            format!("{}{}", entry.revision, if entry.present { " (present)" } else { "" }),
            entry.first_used.map(|time| time.to_string()).unwrap_or_default(),
            entry.template_revision,
            entry.objects.to_string(),
            entry.chart,
        ];
        cells.truncate(columns);
        cells
    };
    say!("{}", table(&header[..columns], entries.into_iter().map(row)))
}
