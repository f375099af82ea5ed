//! What hub, agent and operator share as programs that keep running.

use std::{
    future::pending,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::Client;
use tokio::net::TcpListener;
use towline_control::{Election, Key, metrics, serve_probes};

use crate::signals::until_stopped;

#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
#[group(id = "service")]
pub(crate) struct Args {
    /// Serve /healthz, /readyz and /metrics here. With no address, on all of them
    #[arg(long, value_name = "[ADDRESS]:PORT", value_parser = addresses)]
    listen: Option<Addresses>,
    /// Act only while holding a lease, so that several can run and take over from each other
    #[arg(long)]
    leader_elect: bool,
}

/// The first that can be bound is used.
#[derive(Clone)]
pub(crate) struct Addresses(Vec<SocketAddr>);

impl Addresses {
    pub(crate) async fn bind(&self) -> io::Result<TcpListener> {
        TcpListener::bind(&self.0[..]).await
    }
}

pub(crate) fn addresses(text: &str) -> Result<Addresses, &'static str> {
    let all =
        |port| vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let parsed = match text.strip_prefix(':') {
        Some(port) => port.parse::<u16>().ok().map(all),
        None => text.parse().ok().map(|address| vec![address]),
    };
    parsed
        .map(Addresses)
        .ok_or("expected an IP address and a port, such as 127.0.0.1:8080 or :8080")
}

impl Args {
    /// Runs `work` until it fails or a signal comes. A leader that cannot renew its lease keeps
    /// working for `patience`.
    pub(crate) async fn run(
        &self,
        client: &Client,
        lease: Key,
        patience: Duration,
        work: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let listener = self.bind().await.context("cannot use the address in --listen")?;
        let election = Election::new(client, lease, patience);
        // The work's future is large. Without the box, the futures below would each reserve room for it.
        let work = async || Box::pin(work()).await;
        let lead = async {
            if self.leader_elect {
                return election.run(work).await;
            }
            metrics::set_leading(true);
            work().await
        };
        let serve = async {
            match listener {
                Some(listener) => serve_probes(listener).await,
                None => pending().await,
            }
        };
        let outcome = until_stopped(async {
            tokio::select! {
                outcome = lead => outcome,
                never = serve => match never {},
            }
        });
        let outcome = outcome.await;
        election.resign().await;
        outcome?.unwrap_or(Ok(()))
    }

    async fn bind(&self) -> io::Result<Option<TcpListener>> {
        match &self.listen {
            Some(addresses) => addresses.bind().await.map(Some),
            None => Ok(None),
        }
    }
}
