//! `install-upgrade`, which the pod that carries an upgrade out runs. Every later release must take
//! these flags, since an earlier hub passes them.

use std::time::Duration;

use anyhow::Result;
use kube::Client;
use towline_operator::upgrade::{self, Upgrade};

use crate::flags;

#[derive(clap::Args)]
pub(crate) struct InstallerArgs {
    /// The image for the operator and its agents
    #[arg(long, value_parser = flags::image)]
    image: String,
    /// The name under which the hub knows this cluster
    #[arg(long, value_name = "NAME")]
    cluster_name: String,
    /// The id of the hub's order
    #[arg(long, value_name = "ID")]
    order: String,
    /// When the order was given
    #[arg(long, value_name = "TIME")]
    issued: jiff::Timestamp,
    /// How long the new agent may take to reach the hub
    #[arg(long, value_name = "DURATION", value_parser = flags::period)]
    patience: Duration,
}

impl InstallerArgs {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        let mut upgrade = Upgrade::default();
        upgrade.image = self.image;
        upgrade.cluster = self.cluster_name;
        upgrade.order = self.order;
        upgrade.issued = self.issued;
        upgrade.patience = self.patience;
        let answer = upgrade::install(client, &upgrade).await;
        tracing::info!("{:?}. {}", answer.result, answer.message);
        // The kubelet would start it again, so it stays until the hub withdraws it.
        std::future::pending().await
    }
}
