//! `ui`, which serves the dashboard on loopback.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use towline_connect::Selection;
use towline_inspect::ui::{Dashboard, Options};

use crate::{
    flags,
    output::{note, say},
    signals::until_stopped,
    status::explained,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, short, value_name = "PORT")]
    port: Option<u16>,
    /// Show only this namespace's applications and propagation, and the clusters that it may use
    #[arg(long, short, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Print the address of this view. It is the part of an address after the question mark, or an address from another run
    #[arg(long, value_name = "ADDRESS")]
    view: Option<String>,
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<()> {
        let access = selection.load()?;
        let port = self.port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("cannot listen on port {port}"))?;
        let client = access.link().client();
        let address = listener.local_addr()?;
        let mut options = Options::default();
        options.namespace = self.namespace;
        options.connection_flags = connection_flags(selection)?;
        options.link = Some(access.streaming_link());
        let hub = access.route.to_string();
        note("Reading the fleet ...");
        let dashboard = explained(Dashboard::with_options(&client, hub, address, options).await)?;
        note(
            "Open this address. It holds this run's token, so keep it to yourself. Ctrl-C stops the dashboard.",
        );
        say!("{}", self.view.map_or(dashboard.url(), |view| dashboard.url_of(&view)))?;
        until_stopped(dashboard.serve(listener)).await.map(drop)
    }
}

/// A command that is copied from a page may be pasted in another folder.
fn connection_flags(selection: &Selection) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    if let Some(path) = &selection.kubeconfig {
        flags.extend(["--kubeconfig".into(), std::path::absolute(path)?.display().to_string()]);
    }
    if let Some(context) = &selection.context {
        flags.extend(["--context".into(), context.clone()]);
    }
    Ok(flags)
}
