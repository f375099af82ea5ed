//! `rollout history`.

use anyhow::Result;
use kube::{Client, ResourceExt};
use towline_api::{application::APPLICATION_LABEL, replica_set::ManifestWorkReplicaSet};
use towline_inspect::revisions;

use crate::{
    flags::Report,
    output::{say, table},
};

pub(super) async fn print(
    client: &Client,
    rollout: &ManifestWorkReplicaSet,
    format: Report,
) -> Result<()> {
    let entries = revisions::summaries(client, rollout).await?;
    if format == Report::Json {
        return say!("{}", serde_json::to_string_pretty(&entries)?);
    }
    let header = ["REVISION", "FIRST USED", "TEMPLATEREVISION", "OBJECTS", "CHART"];
    let columns = if rollout.labels().contains_key(APPLICATION_LABEL) { 5 } else { 3 };
    let row = |entry: revisions::Summary| {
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
