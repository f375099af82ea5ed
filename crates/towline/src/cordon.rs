//! `cordon` and `uncordon`.

use anyhow::Result;
use kube::{Client, ResourceExt};

use crate::{
    chosen::{self, Chosen},
    output::say,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    chosen: Chosen,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) async fn run(self, hub: &Client, is_cordoned: bool) -> Result<()> {
        let state = if is_cordoned { "cordoned" } else { "uncordoned" };
        let members = self.chosen.members(hub).await?;
        chosen::for_each(&members, async |member| {
            let name = member.cluster.name_any();
            if member.cluster.is_cordoned() == is_cordoned {
                return say!("{name} is {state} already.");
            }
            if self.dry_run {
                return say!("{name} would be {state}.");
            }
            member.set_cordoned(is_cordoned).await?;
            say!("{name} is {state}.")
        })
        .await
    }
}
