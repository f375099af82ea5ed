use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Client, ResourceExt};
use tokio::time::Instant;
use towline_api::{
    connection::{BootstrapState, HubConnection, IdentityState},
    klusterlet::{BootstrapSource, Klusterlet, MANAGED_SECRET},
    names::{self, AGENT_PREFIX, BOOTSTRAP_SECRET},
};
use towline_connect::{Access, Kubeconfig, Selection};
use towline_control::{Key, Manifest, Objects, Step, install, shorten};
use towline_operator::{
    klusterlet::{AgentRights, Layout, for_new_cluster},
    ocm,
    secrets::{self, Data},
};

use super::{Pace, as_written, list, marked, operator, print, put, put_resource, route, waiting};
use crate::output::{note, printable, say};

// A flag added to the command that `token` prints replaces the printed one.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// This cluster's name on the hub [default: the one that it has]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// An annotation for the ManagedCluster (repeatable). The key gets the prefix
    /// agent.open-cluster-management.io/ if it lacks it. Those given replace all earlier ones
    #[arg(long, value_name = "KEY=VALUE", value_parser = annotation)]
    klusterlet_annotation: Vec<(String, String)>,
    /// The lifetime to ask for the agent's certificate [default: the hub's]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(i32).range(600..))]
    client_cert_expiration_seconds: Option<i32>,
    /// Let the agent deliver only the usual namespaced kinds, namespaces, CRDs, RBAC and a few more.
    /// If a work then gets a 403, run `join --restricted=false`, or add a ClusterRole with the label
    /// open-cluster-management.io/aggregate-to-work=true [default: any kind for a new agent; one
    /// that exists keeps its rights]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    restricted: Option<bool>,
    /// With `hosted`, the agent runs in this cluster on behalf of another
    #[arg(long, short, ignore_case = true)]
    mode: Option<Mode>,
    /// That other cluster, as the operator's pod reaches it
    #[arg(long, value_name = "FILE", requires = "mode")]
    managed_cluster_kubeconfig: Option<PathBuf>,
    /// Towline's agent is always one pod
    #[arg(long, hide = true)]
    singleton: bool,
    #[command(flatten)]
    operator: operator::Args,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    route: route::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Default,
    Hosted,
}

fn annotation(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let key = format!("{AGENT_PREFIX}{}", key.trim().trim_start_matches(AGENT_PREFIX));
    match names::is_qualified_name(&key) {
        true => Ok((key, value.to_owned())),
        false => {
            Err("after the prefix, a key is 1 to 63 letters, digits and inner '-', '_' or '.'")
        }
    }
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<()> {
        if let Some(name) = &self.cluster_name {
            names::check_cluster_name(name).with_context(|| format!("--cluster-name {name}"))?;
        }
        ensure!(
            self.mode == Some(Mode::Hosted) || self.managed_cluster_kubeconfig.is_none(),
            "--managed-cluster-kubeconfig needs --mode hosted"
        );
        if self.pace.dry_run && self.operator.names_an_image() && self.route.is_whole() {
            return self
                .preview(None, self.revise(self.fresh()?), Some(self.route.revise(None)?))
                .await;
        }
        let (client, deadline) =
            (&selection.load()?.link().client(), Instant::now() + self.pace.timeout);
        if let Some(evidence) = ocm::agent_operator(client).await? {
            bail!(
                "Open Cluster Management manages this cluster: {evidence}. To put Towline's agent in its place, with the same \
                 identity and workloads, stop that operator and run this again:\n  kubectl -n open-cluster-management scale deployment klusterlet --replicas 0"
            );
        }
        let old = self.present(list::<Klusterlet, _>(client).await?)?;
        let klusterlet = self.revise(old.clone().map_or_else(|| self.fresh(), Ok)?);
        let (layout, cluster) = (Layout::of(&klusterlet), &klusterlet.spec.cluster_name);
        let bootstrap = self.bootstrap(client, &klusterlet).await?;
        if self.pace.dry_run {
            return self.preview(Some(client), klusterlet, bootstrap).await;
        }
        let secrets = self.secrets(&layout, bootstrap.as_ref())?;
        if let Some(release) = klusterlet.annotations().get("meta.helm.sh/release-name") {
            note(&format!(
                "warning: Helm release {release} owns Klusterlet {}. Uninstalling it would delete the agent and its identity; see docs/moving-from-ocm.md.",
                layout.name
            ));
        }
        self.operator.install(client).await?;
        waiting::for_namespaces(client, std::slice::from_ref(&layout.agent_namespace), deadline)
            .await?;
        install::namespace(client, &layout.agent_namespace).await?;
        for secret in &secrets {
            put(client, secret).await?;
        }
        put_resource(client, old.as_ref(), &klusterlet).await?;
        if !self.pace.wait {
            return say!(
                "The agent is starting. If this cluster is new to the hub, run there: towline accept {cluster} --wait"
            );
        }
        waiting::until(deadline, async || {
            waiting::for_pods::<Klusterlet>(client, &layout.name, &layout.deployment()).await
        })
        .await?;
        let route = bootstrap.map(|bootstrap| bootstrap.route.to_string());
        waiting::until(deadline, async || {
            Ok(pending(connection(client, &layout).await?, route.as_deref()))
        })
        .await?;
        say!(
            "{}",
            printable(
                &connection(client, &layout).await?.map(|said| said.message).unwrap_or_default()
            )
        )
    }

    async fn preview(
        &self,
        client: Option<&Client>,
        klusterlet: Klusterlet,
        bootstrap: Option<Access>,
    ) -> Result<()> {
        let layout = Layout::of(&klusterlet);
        let own = [install::new_namespace(&layout.agent_namespace)]
            .into_iter()
            .chain(self.secrets(&layout, bootstrap.as_ref())?);
        let own = own.map(|manifest| manifest.body).chain([as_written(&klusterlet)]);
        print(self.operator.objects(client).await?.into_iter().chain(own))
    }

    /// The agent's new way to the hub, if a flag changes it.
    async fn bootstrap(&self, client: &Client, klusterlet: &Klusterlet) -> Result<Option<Access>> {
        if !self.route.is_given() {
            return Ok(None);
        }
        let (layout, spec) = (Layout::of(klusterlet), &klusterlet.spec);
        ensure!(
            spec.registration_configuration.bootstrap_kube_configs.type_ == BootstrapSource::None,
            "Klusterlet {} lists its hubs' Secrets itself; edit those, and leave out the hub's flags",
            layout.name
        );
        let stored = stored_bootstrap(client, &layout).await?;
        let access = self.route.revise(stored.as_ref())?;
        self.route
            .check(
                &access,
                stored.as_ref(),
                if spec.cluster_name.is_empty() { "unnamed" } else { &spec.cluster_name },
            )
            .await?;
        Ok(Some(access))
    }

    /// The Klusterlet that this command is about, if it exists.
    fn present(&self, all: Vec<Klusterlet>) -> Result<Option<Klusterlet>> {
        let is_named = |klusterlet: &&Klusterlet| {
            Some(&klusterlet.spec.cluster_name) == self.cluster_name.as_ref()
        };
        let own: Vec<_> =
            all.iter().filter(|klusterlet| !Layout::of(klusterlet).is_hosted).collect();
        let found = match (all.iter().find(is_named), &own[..], &self.cluster_name) {
            (Some(named), ..) => Some(named),
            (None, _, Some(_)) if self.mode == Some(Mode::Hosted) => None,
            (None, _, None)
                if self.mode == Some(Mode::Hosted) || (own.is_empty() && !all.is_empty()) =>
            {
                bail!("a hosted agent needs --cluster-name")
            }
            (None, [], _) => None,
            (None, [only], None) => Some(*only),
            (None, [_, ..], None) => bail!("this cluster has several agents; pass --cluster-name"),
            (None, [first, ..], Some(name)) => bail!(
                "this cluster has joined as {:?}. To give it the name {name}, run towline unjoin first",
                first.spec.cluster_name
            ),
        };
        if let Some(klusterlet) = found {
            let (name, is_hosted) = (klusterlet.name_any(), Layout::of(klusterlet).is_hosted);
            ensure!(
                klusterlet.metadata.deletion_timestamp.is_none(),
                "Klusterlet {name} is being deleted; run towline unjoin --wait first"
            );
            ensure!(
                self.mode.is_none_or(|mode| (mode == Mode::Hosted) == is_hosted),
                "Klusterlet {name} runs that cluster in the other mode; run towline unjoin first"
            );
        }
        Ok(found.cloned())
    }

    fn fresh(&self) -> Result<Klusterlet> {
        let needed = "a cluster that joins for the first time needs --cluster-name, --hub-apiserver and --hub-token. On the hub, `towline token` prints the command";
        let cluster =
            self.cluster_name.as_ref().filter(|_| self.route.is_whole()).context(needed)?;
        let mut klusterlet = for_new_cluster(cluster);
        if self.mode == Some(Mode::Hosted) {
            ensure!(
                self.managed_cluster_kubeconfig.is_some(),
                "--mode hosted needs --managed-cluster-kubeconfig"
            );
            // It has to follow `open-cluster-management-` in the 57 characters of `spec.namespace`.
            let name = shorten(&format!("klusterlet-{cluster}"), 33);
            klusterlet.spec.namespace = format!("open-cluster-management-{name}");
            (klusterlet.metadata.name, klusterlet.spec.deploy_option.mode) =
                (Some(name), "SingletonHosted".into());
        }
        Ok(klusterlet)
    }

    /// Changes only what a flag names.
    fn revise(&self, mut klusterlet: Klusterlet) -> Klusterlet {
        let registration = &mut klusterlet.spec.registration_configuration;
        if !self.klusterlet_annotation.is_empty() {
            registration.cluster_annotations = self.klusterlet_annotation.iter().cloned().collect();
        }
        if let Some(seconds) = self.client_cert_expiration_seconds {
            registration.client_cert_expiration_seconds = seconds;
        }
        if let Some(is_restricted) = self.restricted {
            let rights = if is_restricted { AgentRights::Restricted } else { AgentRights::All };
            rights.set_on(&mut klusterlet);
        }
        klusterlet
    }

    fn secrets(&self, layout: &Layout, bootstrap: Option<&Access>) -> Result<Vec<Manifest>> {
        let managed = self.managed_cluster_kubeconfig.as_ref().map(|path| {
            let access = Kubeconfig::read(path)?.access(None)?;
            route::warn_of_loopback(&access.route, "the managed cluster");
            if access.route.insecure_skip_tls_verify {
                note("warning: the managed cluster's kubeconfig skips TLS verification, and so will the agent.");
            }
            access.self_contained_kubeconfig().map_err(|problem| anyhow!("kubeconfig {}: {problem}", path.display()))
        });
        let kubeconfigs = [
            (
                BOOTSTRAP_SECRET,
                bootstrap
                    .map(Access::self_contained_kubeconfig)
                    .transpose()
                    .map_err(|problem| anyhow!("the stored bootstrap kubeconfig: {problem}"))?,
            ),
            (MANAGED_SECRET, managed.transpose()?),
        ];
        let secret = |(name, kubeconfig): (&str, Option<String>)| {
            let data = Data([("kubeconfig".into(), kubeconfig?.into())].into());
            Some(marked(data.into_secret(&Key::new(&layout.agent_namespace, name))))
        };
        Ok(kubeconfigs.into_iter().filter_map(secret).collect())
    }
}

/// One that cannot be read is as good as none.
async fn stored_bootstrap(client: &Client, layout: &Layout) -> Result<Option<Access>> {
    let key = Key::new(&layout.agent_namespace, BOOTSTRAP_SECRET);
    let secret = Objects::of::<Secret>(client)
        .get_as::<Secret>(&key)
        .await
        .step(format_args!("read Secret {key}"))?;
    Ok(secret.and_then(|secret| secrets::access(&key, &secret.into()).ok()))
}

async fn connection(client: &Client, layout: &Layout) -> Result<Option<HubConnection>> {
    let map = Objects::of::<ConfigMap>(client)
        .get(&layout.connection_report())
        .await
        .step("read the agent's report")?;
    Ok(map.and_then(|mut map| serde_json::from_value(map["data"].take()).ok()))
}

/// The agent's part is done once the hub has heard it, by the route that it was just given.
fn pending(said: Option<HubConnection>, route: Option<&str>) -> waiting::Pending {
    let Some(said) = said else { return Some("Waiting for the agent to report".into()) };
    let is_heard = said.bootstrap == BootstrapState::BootstrapSecretFunctional
        && said.hop.is_empty()
        && matches!(
            said.identity,
            IdentityState::HubConnectionFunctional | IdentityState::HubKubeConfigSecretMissing
        );
    match is_heard {
        true if route.is_none_or(|route| route == said.route) => None,
        true => Some("Waiting for the agent to try its new way to the hub".into()),
        false => Some(format!("Waiting: {}", said.message)),
    }
}
