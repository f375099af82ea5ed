use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use kube::{Client, ResourceExt};
use serde_json::json;
use towline_api::{
    cluster::{ClusterPhase, ManagedCluster},
    operation::{FleetOperationSpec, OperationType},
};
use towline_application::hub_objects::Request;
use towline_connect::RouteChange;
use towline_hub::admin::operation;
use towline_inspect::words::{count, some_of};

use super::follow;
use crate::{
    chosen::Chosen,
    flags::{self, Report},
    output::{note, say, unless_closed},
    pace::Pace,
};

const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct UpgradeArgs {
    /// The Towline image for the clusters' operators and agents
    #[arg(long, value_parser = flags::image)]
    image: String,
    /// The image that carries the upgrade out. To go back to a release without `upgrade`, name a
    /// later one here [default: --image]
    #[arg(long, value_name = "IMAGE", value_parser = flags::image)]
    installer_image: Option<String>,
    #[command(flatten)]
    common: Common,
}

// URLs are parsed after clap, whose errors quote the value, and a proxy's holds a password.
#[derive(clap::Args)]
pub(crate) struct RerouteArgs {
    /// The proxy through which the agents reach the hub: http, https or socks5. "" removes it
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// The authorities that vouch for an https proxy, in PEM
    #[arg(long, value_name = "FILE")]
    proxy_ca_file: Option<PathBuf>,
    /// The hub's API server
    #[arg(long, value_name = "URL")]
    hub_apiserver: Option<String>,
    /// The authorities that vouch for the hub, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The name in the hub's certificate, if it is not the URL's host. "" removes it
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct RenewArgs {
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    chosen: Chosen,
    /// Follow it. The exit code is 1 if it stops or ends with failed or offline clusters, and 3 after --timeout
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::timeout, requires = "wait")]
    timeout: Duration,
    /// Show which clusters would get it and in which order, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// json prints one object at the end
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Report,
    /// Clusters that go first and must all succeed. It repeats, in order
    #[arg(long, value_name = "SELECTOR", value_parser = flags::selector, help_heading = "Its pace")]
    canary: Vec<String>,
    #[command(flatten, next_help_heading = "Its pace")]
    pace: Pace,
}

impl UpgradeArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<ExitCode> {
        let mut spec = self.common.spec(hub, OperationType::Upgrade).await?;
        spec.description = format!("upgrade to {}", self.image);
        spec.image = self.image;
        spec.installer_image = self.installer_image.unwrap_or_default();
        self.common.order(hub, spec, None).await
    }
}

impl RerouteArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<ExitCode> {
        let read = |path: &Option<PathBuf>| -> Result<_> {
            let pem = path.as_deref().map(flags::read_authorities).transpose()?;
            Ok(pem.map(String::from_utf8).transpose()?)
        };
        let mut change = RouteChange::default();
        change.server = self.hub_apiserver;
        change.ca = read(&self.ca_file)?;
        change.proxy = self.proxy_url;
        change.proxy_ca = read(&self.proxy_ca_file)?;
        change.tls_server_name = self.tls_server_name;
        ensure!(
            change != RouteChange::default(),
            "say what changes, with --proxy-url, --proxy-ca-file, --hub-apiserver, --ca-file or --tls-server-name"
        );
        change.server()?;
        change.proxy()?;
        let mut spec = self.common.spec(hub, OperationType::Reroute).await?;
        spec.description = format!("reroute {change}");
        self.common.order(hub, spec, Some(&change)).await
    }
}

impl RenewArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<ExitCode> {
        let mut spec = self.common.spec(hub, OperationType::Renew).await?;
        spec.description = "renew credentials".into();
        self.common.order(hub, spec, None).await
    }
}

impl Common {
    /// Also names the clusters that will be skipped.
    async fn spec(&self, hub: &Client, type_: OperationType) -> Result<FleetOperationSpec> {
        let members = self.chosen.members(hub).await?;
        let mut clusters: Vec<&ManagedCluster> =
            members.iter().map(|member| &member.cluster).collect();
        // Anyone with a join token can make such a cluster, and a new route can hold a password.
        clusters
            .retain(|cluster| self.chosen.is_by_name() || cluster.phase() != ClusterPhase::Pending);
        let mut can_any_follow = false;
        for cluster in &clusters {
            match cluster.why_cannot_follow(type_) {
                Some(why) => note(&format!("{} is skipped: {why}", cluster.name_any())),
                None => can_any_follow = true,
            }
        }
        ensure!(can_any_follow, "none of those clusters has an agent that can follow");
        let mut request = Request::default();
        request.canaries = Some(self.canary.clone());
        self.pace.add_to(&mut request);
        Ok(operation::spec(type_, &clusters, &request)?)
    }

    async fn order(
        &self,
        hub: &Client,
        spec: FleetOperationSpec,
        route: Option<&RouteChange>,
    ) -> Result<ExitCode> {
        if self.dry_run {
            self.preview(&spec)?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut operation = operation::create(hub, spec, route).await?;
        let name = operation.name_any();
        if self.output == Report::Text {
            let clusters = count(operation.clusters().count(), "cluster");
            unless_closed(say!(
                "{name} is ordered for {clusters}: {}.",
                operation.spec.description
            ))?;
        }
        let mut code = ExitCode::SUCCESS;
        if self.wait {
            code = follow::wait(hub, &mut operation, self.timeout, self.output).await?;
        } else if self.output == Report::Text {
            note("The hub carries it out. To see how far it is, run: towline status");
        }
        if self.output == Report::Json {
            unless_closed(say!(
                "{:#}",
                json!({ "name": name, "spec": operation.spec, "status": operation.status })
            ))?;
        }
        Ok(code)
    }

    fn preview(&self, spec: &FleetOperationSpec) -> Result<()> {
        if self.output == Report::Json {
            return say!("{:#}", json!({ "spec": spec }));
        }
        say!("It would {}, in this order:", spec.description)?;
        for group in &spec.groups {
            let title = if group.name.is_empty() {
                count(group.clusters.len(), "cluster")
            } else {
                group.name.clone()
            };
            say!("  {title}: {}", some_of(&group.clusters, MAX_NAMED))?;
        }
        Ok(())
    }
}
