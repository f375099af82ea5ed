//! `join`, which installs a cluster's agent, or changes the one that it has.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use tokio::time::Instant;
use towline_api::{
    access::ACCESS_ANNOTATION,
    credentials::{IDENTITY_ANNOTATION, IdentityKind},
    klusterlet::{BootstrapSource, Klusterlet, MANAGED_SECRET},
    names::{self, AGENT_PREFIX, BOOTSTRAP_SECRET, IDENTITY_SECRET},
};
use towline_connect::{Access, Route, Selection};
use towline_control::{Key, Manifest, Objects, Step, install, shorten};
use towline_operator::{
    klusterlet::{AgentRights, Layout, for_new_cluster},
    ocm,
    secrets::{self, Data},
};

use super::{
    agent_report::wait_for_agent,
    managed::{self, Managed},
    objects::{apply, create_or_patch, list, with_our_label, without_server_fields},
    operator,
    push::Push,
    route,
    run_flags::RunFlags,
    waiting,
};
use crate::output::{note, print_yaml, printable, say};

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
    /// How the agent proves who it is: `certificate`, or `token` for a hub that signs none or a
    /// gateway that ends TLS [default: certificate, or what the agent has]
    #[arg(long, value_name = "KIND")]
    identity: Option<IdentityKind>,
    /// The lifetime to ask for the agent's certificate or token [default: the hub's]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(i32).range(600..))]
    client_cert_expiration_seconds: Option<i32>,
    /// Let the agent deliver only the usual namespaced kinds, namespaces, CRDs, RBAC and a few more.
    /// If a work then gets a 403, run `join --restricted=false`, or add a ClusterRole with the label
    /// open-cluster-management.io/aggregate-to-work=true [default: any kind for a new agent; one
    /// that exists keeps its rights]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    restricted: Option<bool>,
    /// Consent to the hub's users reaching this cluster's API server. They have only the rights
    /// that you then bind to towline:hub:USER
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    access: Option<bool>,
    /// With `hosted`, the agent runs in this cluster on behalf of another. With `push`, this cluster
    /// is the hub, and the command also makes the token, waits, and accepts the agent
    #[arg(long, short, ignore_case = true)]
    mode: Option<Mode>,
    /// With `push`, the context of the cluster that runs the agent's pod [default: the hub's own]
    #[arg(long, value_name = "NAME", requires = "mode")]
    hosting_context: Option<String>,
    /// Towline's agent is always one pod
    #[arg(long, hide = true)]
    singleton: bool,
    #[command(flatten)]
    operator: operator::Args,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    route: route::Args,
    #[command(flatten)]
    managed: managed::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Default,
    Hosted,
    Push,
}

fn annotation(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let key = format!("{AGENT_PREFIX}{}", key.trim().trim_start_matches(AGENT_PREFIX));
    if !names::is_qualified_name(&key) {
        return Err("after the prefix, a key is 1 to 63 letters, digits and inner '-', '_' or '.'");
    }
    Ok((key, value.to_owned()))
}

impl Args {
    pub(crate) async fn run(mut self, selection: &Selection) -> Result<()> {
        self.check_flags()?;
        let managed =
            &self.managed.read(selection, self.cluster_name.as_deref().unwrap_or_default()).await?;
        if self.run_flags.dry_run && self.operator.names_an_image() && self.route.is_complete() {
            let klusterlet = self.apply_flags(self.new_klusterlet()?);
            let bootstrap = self.route.apply_flags(None)?;
            return self.preview(None, klusterlet, Some(bootstrap), managed).await;
        }
        let push = match self.mode {
            Some(Mode::Push) => Some(Push::new(selection.load()?, self.hosting_context.is_none())),
            _ => None,
        };
        let context = self.hosting_context.clone().or(selection.context.clone());
        let hosting = Selection { kubeconfig: selection.kubeconfig.clone(), context };
        let client = &hosting.load()?.link().client();
        let deadline = Instant::now() + self.run_flags.timeout;
        if let Some(evidence) = ocm::agent_operator(client).await? {
            bail!(
                "Open Cluster Management manages this cluster: {evidence}. To put Towline's agent in its place, with the same \
                 identity and workloads, stop that operator and run this again:\n  kubectl -n open-cluster-management scale deployment klusterlet --replicas 0"
            );
        }
        let old = self.existing_klusterlet(list::<Klusterlet, _>(client).await?)?;
        if let Some(push) = &push {
            self.route.fill_in(push.route_defaults().await?, old.is_none());
        }
        let klusterlet = match &old {
            Some(old) => self.apply_flags(old.clone()),
            None => self.apply_flags(self.new_klusterlet()?),
        };
        let layout = Layout::of(&klusterlet);
        let cluster = &klusterlet.spec.cluster_name;
        let bootstrap = self.bootstrap(client, &klusterlet).await?;
        if self.run_flags.dry_run {
            return self.preview(Some(client), klusterlet, bootstrap, managed).await;
        }
        let secrets = secrets_for(&layout, bootstrap.as_ref(), managed)?;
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
            apply(client, secret).await?;
        }
        create_or_patch(client, old.as_ref(), &klusterlet).await?;
        if !self.run_flags.wait && push.is_none() {
            return say!(
                "The agent is starting. If this cluster is new to the hub, run there: towline accept {cluster} --wait"
            );
        }
        let route = bootstrap.map(|bootstrap| bootstrap.route.to_string());
        let report = wait_for_agent(client, &klusterlet, route.as_deref(), deadline).await?;
        match push {
            Some(push) => {
                push.accept(client, &layout, cluster, managed.in_karmada.as_ref(), deadline).await
            }
            None => say!("{}", printable(&report)),
        }
    }

    fn check_flags(&self) -> Result<()> {
        if let Some(name) = &self.cluster_name {
            names::check_cluster_name(name).with_context(|| format!("--cluster-name {name}"))?;
        }
        let is_push = self.mode == Some(Mode::Push);
        ensure!(is_push || !self.managed.is_from_karmada(), "--from-karmada needs --mode push");
        ensure!(is_push || self.hosting_context.is_none(), "--hosting-context needs --mode push");
        ensure!(
            self.wants_hosted() || !self.managed.is_given(),
            "--managed-cluster-kubeconfig needs --mode hosted or --mode push"
        );
        Ok(())
    }

    /// A push agent is a hosted agent beside the hub.
    fn wants_hosted(&self) -> bool {
        matches!(self.mode, Some(Mode::Hosted | Mode::Push))
    }

    async fn preview(
        &self,
        client: Option<&Client>,
        klusterlet: Klusterlet,
        bootstrap: Option<Access>,
        managed: &Managed,
    ) -> Result<()> {
        let layout = Layout::of(&klusterlet);
        let secrets = secrets_for(&layout, bootstrap.as_ref(), managed)?;
        let mut objects = self.operator.objects(client).await?;
        objects.push(install::new_namespace(&layout.agent_namespace).body);
        objects.extend(secrets.into_iter().map(|secret| secret.body));
        objects.push(without_server_fields(&klusterlet));
        print_yaml(objects)
    }

    /// The agent's new bootstrap kubeconfig, if a flag changes it.
    async fn bootstrap(&self, client: &Client, klusterlet: &Klusterlet) -> Result<Option<Access>> {
        if !self.route.is_given() {
            return Ok(None);
        }
        let layout = Layout::of(klusterlet);
        let spec = &klusterlet.spec;
        ensure!(
            spec.registration_configuration.bootstrap_kube_configs.type_ == BootstrapSource::None,
            "Klusterlet {} lists its hubs' Secrets itself; edit those, and leave out the hub's flags",
            layout.name
        );
        let stored = stored_bootstrap(client, &layout).await?;
        let access = self.route.apply_flags(stored.as_ref())?;
        let identity =
            klusterlet.annotations().get(IDENTITY_ANNOTATION).and_then(|it| it.parse().ok());
        let cluster = if spec.cluster_name.is_empty() { "unnamed" } else { &spec.cluster_name };
        self.route.check(&access, stored.as_ref(), cluster, identity.unwrap_or_default()).await?;
        Ok(Some(access))
    }

    /// The Klusterlet that this command is about, if it exists.
    fn existing_klusterlet(&self, all: Vec<Klusterlet>) -> Result<Option<Klusterlet>> {
        let found = self.choose(&all)?;
        if let Some(klusterlet) = found {
            let name = klusterlet.name_any();
            let is_hosted = Layout::of(klusterlet).is_hosted;
            ensure!(
                klusterlet.metadata.deletion_timestamp.is_none(),
                "Klusterlet {name} is being deleted; run towline unjoin --wait first"
            );
            ensure!(
                self.mode.is_none() || self.wants_hosted() == is_hosted,
                "Klusterlet {name} runs that cluster in the other mode; run towline unjoin first"
            );
        }
        Ok(found.cloned())
    }

    fn choose<'a>(&self, all: &'a [Klusterlet]) -> Result<Option<&'a Klusterlet>> {
        let wants_hosted = self.wants_hosted();
        // A hosted Klusterlet stands for another cluster, and the others for this one.
        let local: Vec<_> =
            all.iter().filter(|klusterlet| !Layout::of(klusterlet).is_hosted).collect();
        let Some(name) = &self.cluster_name else {
            let has_only_hosted = local.is_empty() && !all.is_empty();
            ensure!(!wants_hosted && !has_only_hosted, "a hosted agent needs --cluster-name");
            ensure!(local.len() <= 1, "this cluster has several agents; pass --cluster-name");
            return Ok(local.first().copied());
        };
        if let Some(named) = all.iter().find(|klusterlet| klusterlet.spec.cluster_name == *name) {
            return Ok(Some(named));
        }
        if !wants_hosted && let Some(joined) = local.first() {
            bail!(
                "this cluster has joined as {:?}. To give it the name {name}, run towline unjoin first",
                joined.spec.cluster_name
            );
        }
        Ok(None)
    }

    fn new_klusterlet(&self) -> Result<Klusterlet> {
        let needed = "a cluster that joins for the first time needs --cluster-name, --hub-apiserver and --hub-token. On the hub, `towline token` prints the command";
        let cluster = self.cluster_name.as_ref().context(needed)?;
        ensure!(self.route.is_complete(), needed);
        let mut klusterlet = for_new_cluster(cluster);
        if self.wants_hosted() {
            let mode = if self.mode == Some(Mode::Push) { "push" } else { "hosted" };
            ensure!(self.managed.is_given(), "--mode {mode} needs --managed-cluster-kubeconfig");
            // It has to follow `open-cluster-management-` in the 57 characters of `spec.namespace`.
            let name = shorten(&format!("klusterlet-{cluster}"), 33);
            klusterlet.spec.namespace = format!("open-cluster-management-{name}");
            klusterlet.metadata.name = Some(name);
            klusterlet.spec.deploy_option.mode = "SingletonHosted".into();
        }
        Ok(klusterlet)
    }

    /// Changes only what a flag names.
    fn apply_flags(&self, mut klusterlet: Klusterlet) -> Klusterlet {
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
        if let Some(identity) = self.identity {
            klusterlet.annotations_mut().insert(IDENTITY_ANNOTATION.into(), identity.word().into());
        }
        if let Some(consents) = self.access {
            klusterlet.annotations_mut().insert(ACCESS_ANNOTATION.into(), consents.to_string());
        }
        klusterlet
    }
}

fn secrets_for(
    layout: &Layout,
    bootstrap: Option<&Access>,
    managed: &Managed,
) -> Result<Vec<Manifest>> {
    let secret = |name: &str, kubeconfig: String| {
        let data = Data([("kubeconfig".into(), kubeconfig.into())].into());
        with_our_label(data.into_secret(&Key::new(&layout.agent_namespace, name)))
    };
    let mut secrets = Vec::new();
    if let Some(bootstrap) = bootstrap {
        let kubeconfig = bootstrap
            .to_self_contained_kubeconfig()
            .map_err(|problem| anyhow!("the stored bootstrap kubeconfig: {problem}"))?;
        secrets.push(secret(BOOTSTRAP_SECRET, kubeconfig));
    }
    if let Some(kubeconfig) = &managed.kubeconfig {
        secrets.push(secret(MANAGED_SECRET, kubeconfig.clone()));
    }
    Ok(secrets)
}

/// A kubeconfig that cannot be parsed counts as none. Its route is the one that the agent uses, if
/// the hub has changed that since.
async fn stored_bootstrap(client: &Client, layout: &Layout) -> Result<Option<Access>> {
    let read = async |key: &Key| {
        let found = Objects::of::<Secret>(client).get_as::<Secret>(key).await;
        found.map(|secret| secret.map(Data::from)).step(format_args!("read Secret {key}"))
    };
    let key = Key::new(&layout.agent_namespace, BOOTSTRAP_SECRET);
    let Some(mut stored) = read(&key).await?.and_then(|data| secrets::access(&key, &data).ok())
    else {
        return Ok(None);
    };
    let identity =
        read(&Key::new(&layout.agent_namespace, IDENTITY_SECRET)).await?.unwrap_or_default();
    if let Some(route) = towline_agent::rerouted(&stored.route, identity.0) {
        // The new name makes it an edit even if the flags lead back to what the Secret has.
        stored.route = Route { name: format!("hub-{}", Timestamp::now().as_second()), ..route };
    }
    Ok(Some(stored))
}
