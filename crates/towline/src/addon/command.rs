use anyhow::Result;
use clap::Subcommand;
use towline_connect::Selection;

use super::{create, disable, enable, list};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each add-on, or how some stand on each cluster
    List(list::Args),
    /// Make an add-on from manifests, or a new version of one
    Create(create::Args),
    /// Install add-ons on clusters
    Enable(enable::Args),
    /// Remove add-ons from clusters, after their pre-delete hooks
    Disable(disable::Args),
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<()> {
        let client = &selection.load()?.link().client();
        match self.verb {
            Verb::List(args) => args.run(client).await,
            Verb::Create(args) => args.run(client).await,
            Verb::Enable(args) => args.run(client).await,
            Verb::Disable(args) => args.run(client).await,
        }
    }
}
