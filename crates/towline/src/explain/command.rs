use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use towline_connect::Access;
use towline_control::Key;

use super::{addon, cluster, format::Format, placement, rollout, template};
use crate::{flags, get::Kind};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An app, an add-on, a cluster, a rollout, a Placement, a propagated object, or an autoscaler, quota or other of Karmada's kinds, as `KIND NAME` or `KIND/NAME`
    #[arg(value_name = "KIND NAME", num_args = 0..=2, required_unless_present = "filename")]
    what: Vec<String>,
    /// Preview the Placements in a file, and change nothing. `-` is standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Option<PathBuf>,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// A table, or a JSON list with an entry for each object
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<()> {
        let client = &access.link().client();
        let what = self.what.join("/");
        let (kind, name) = what.split_once('/').unwrap_or((&what, ""));
        let key = Key::new(self.namespace.or_that_of(access), name);
        if what.is_empty() || kind.to_lowercase().trim_end_matches('s') == "placement" {
            return placement::run(client, &key, self.filename.as_deref(), self.output).await;
        }
        ensure!(self.filename.is_none(), "-f previews only Placements");
        if crate::addon::is_kind(kind) {
            return addon::run(client, name, self.output).await;
        }
        // Argo's Rollouts and Cluster API's Clusters can be propagated, and are named like our own kinds.
        if let Ok(own) = Kind::named(kind)
            && !template::exists(client, kind, &key).await
        {
            match &*own.word {
                "clusters" => return cluster::run(client, name, self.output).await,
                "rollouts" | "apps" => return rollout::run(client, &key, self.output).await,
                "works" => {
                    bail!("a cluster's works are explained with it: towline explain cluster NAME")
                }
                _ => {}
            }
        }
        template::run(client, kind, &key, self.output).await
    }
}
