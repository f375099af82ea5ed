//! `join --mode push`: a hosted agent beside the hub, which the same command accepts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::Client;
use serde_json::json;
use tokio::time::Instant;
use towline_api::{
    cluster::ManagedCluster,
    names::{self, AGENT_NAME_KEY, IDENTITY_SECRET},
    work::ManifestWork,
};
use towline_connect::Access;
use towline_control::{Key, Objects, Step, json};
use towline_hub::admin::{self, Choice, Member};
use towline_operator::{
    klusterlet::{Layout, request_token},
    secrets::Data,
};

use super::{from_karmada::KarmadaCluster, operator, route::HubDefaults, token, waiting};
use crate::{accept, output::say};

const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
const IN_CLUSTER_SERVER: &str = "https://kubernetes.default.svc";
const ZONES_WORK: &str = "zones";

pub(super) struct Push {
    access: Access,
    hub: Client,
    /// The agent's pod runs in the hub's own cluster.
    is_beside_hub: bool,
}

impl Push {
    pub(super) fn new(access: Access, is_beside_hub: bool) -> Self {
        Self { hub: access.link().client(), access, is_beside_hub }
    }

    /// The agent's way to the hub. This machine's proxy is no part of it.
    pub(super) async fn route_defaults(&self) -> Result<HubDefaults> {
        let account = token::wait_for_account(&self.hub).await?;
        let (token, _) = request_token(&self.hub, &account, TOKEN_LIFETIME).await?;
        let route = &self.access.route;
        if !self.is_beside_hub {
            let ca = token::authorities(&self.hub, route).await?;
            let tls_server_name = route.tls_server_name.clone();
            return Ok(HubDefaults {
                token,
                server: route.server.to_string(),
                ca,
                tls_server_name,
            });
        }
        self.check_that_pods_can_run().await?;
        let ca = Some(token::published_authorities(&self.hub).await?);
        Ok(HubDefaults { token, server: IN_CLUSTER_SERVER.into(), ca, tls_server_name: None })
    }

    async fn check_that_pods_can_run(&self) -> Result<()> {
        let marker = Objects::of::<Namespace>(&self.hub).get(&Key::global("karmada-system")).await;
        let is_control_plane = marker.step("read a namespace")?.is_some()
            && operator::deployment(&self.hub).await?.is_none();
        ensure!(
            !is_control_plane,
            "this hub is a hosted control plane, which runs no pods. Pass --hosting-context with the context of its host"
        );
        Ok(())
    }

    /// Accepts the agent that this command has installed, and no other that asks for the name.
    pub(super) async fn accept(
        &self,
        hosting: &Client,
        layout: &Layout,
        cluster: &str,
        in_karmada: Option<&KarmadaCluster>,
        deadline: Instant,
    ) -> Result<()> {
        // Running the command again must undo neither a denial, nor changes to labels and taints.
        if !secret(hosting, layout, IDENTITY_SECRET).await?.bytes("tls.crt").is_empty() {
            ensure!(
                Member::read(&self.hub, cluster).await?.cluster.spec.hub_accepts_client,
                "the agent is up to date, but {cluster} is not accepted. To accept it, run: towline accept {cluster}"
            );
            if let Some(in_karmada) = in_karmada {
                self.deliver_zones(in_karmada, cluster).await?;
            }
            return say!("{cluster} had joined already, and its agent is up to date.");
        }
        let agent = self.wait_for_request(hosting, layout, cluster, deadline).await?;
        // Its taints must be in place before any Placement can choose it.
        if let Some(in_karmada) = in_karmada {
            self.copy(in_karmada, cluster, deadline).await?;
        }
        accept::Args::for_agent(cluster, &agent, deadline - Instant::now()).run(&self.hub).await?;
        match in_karmada {
            Some(in_karmada) => self.deliver_zones(in_karmada, cluster).await,
            None => Ok(()),
        }
    }

    /// Returns the agent's name, once the hub has its request and the name is free for it.
    async fn wait_for_request(
        &self,
        hosting: &Client,
        layout: &Layout,
        cluster: &str,
        deadline: Instant,
    ) -> Result<String> {
        let notes = names::notes_secret(IDENTITY_SECRET);
        let agent_name = async || {
            anyhow::Ok(secret(hosting, layout, &notes).await?.text(AGENT_NAME_KEY).to_owned())
        };
        let pending = async || {
            let choice = Choice { replace: false, requesters: vec![agent_name().await?] };
            let reviewed = async { Member::read(&self.hub, cluster).await?.review(&choice).await };
            match reviewed.await {
                Ok(_) => Ok(None),
                Err(error) if error.is_early() => {
                    Ok(Some("Waiting for the agent to ask to join".into()))
                }
                Err(admin::Error::Refused(refusal)) => Err(refusal)
                    .context(format!("the agent runs, but towline accept {cluster} has to decide")),
                Err(error) => Err(error.into()),
            }
        };
        waiting::until(deadline, pending).await?;
        agent_name().await
    }

    async fn copy(&self, in_karmada: &KarmadaCluster, name: &str, deadline: Instant) -> Result<()> {
        let attempt = async || {
            let old = Member::read(&self.hub, name).await?.cluster;
            let mut new = old.clone();
            in_karmada.copy_to(&mut new)?;
            let mut patch = json::merge_patch(&json!(old), &json!(new));
            json::map_at(&mut patch, &["metadata"])
                .insert("resourceVersion".into(), json!(old.metadata.resource_version));
            match Objects::of::<ManagedCluster>(&self.hub).merge(&Key::global(name), &patch).await {
                Err(error) if error.is_conflict() => {
                    Ok(Some("Copying its labels and taints".into()))
                }
                written => Ok(written.map(|_| None).step("copy its labels and taints")?),
            }
        };
        waiting::until(deadline, attempt).await
    }

    async fn deliver_zones(&self, in_karmada: &KarmadaCluster, cluster: &str) -> Result<()> {
        let Some(claim) = in_karmada.zones_claim() else { return Ok(()) };
        let work = json!({
            "apiVersion": "work.open-cluster-management.io/v1",
            "kind": "ManifestWork",
            "metadata": Key::new(cluster, ZONES_WORK).metadata(),
            "spec": { "workload": { "manifests": [claim] } },
        });
        Objects::of::<ManifestWork>(&self.hub)
            .create_if_absent(&work)
            .await
            .step("deliver its zones")?;
        Ok(())
    }
}

/// It is empty if there is none.
async fn secret(hosting: &Client, layout: &Layout, name: &str) -> Result<Data> {
    let key = Key::new(&layout.agent_namespace, name);
    let found = Objects::of::<Secret>(hosting).get_as::<Secret>(&key).await;
    Ok(found.step(format_args!("read Secret {key}"))?.map(Data::from).unwrap_or_default())
}
