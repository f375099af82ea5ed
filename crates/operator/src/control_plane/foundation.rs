//! What everything else stands on: the Service that gives the address, and the store of keys.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Node, Secret, Service},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::Value;
use towline_api::{
    Condition,
    karmada::{ADOPT_ANNOTATION, CERTIFICATES_VALID, KarmadaStatus, ServiceType},
};
use towline_control::{Failure, Kind, Manifest, Objects, Scope, Step, json, lock};
use towline_pki::Authority;

use super::{
    Pass,
    address::{Address, Choices, NodeOutline},
    api_server,
    etcd::{self, Layout},
    status::{Findings, Halt},
    store::{self, Store},
};
use crate::secrets::Data;

pub(super) struct Foundation {
    pub(super) store: Store,
    pub(super) layout: Layout,
    /// What the address waits for, if it does.
    pub(super) pending: Option<&'static str>,
    /// What failed and has not held up the renewal of certificates.
    pub(super) failure: Option<Failure>,
}

impl Pass<'_> {
    /// Looks before the first write, so that nothing of ours is left beside someone else's.
    pub(super) async fn check_not_foreign(&self) -> Result<(), Halt> {
        let names = &self.plan.names;
        if let Some(store) = self.host.plot.secret(&names.key(store::SUFFIX)).await?.map(Store) {
            let adopts = self
                .karmada
                .annotations()
                .get(ADOPT_ANNOTATION)
                .is_some_and(|value| value == "true");
            return match adopts || store.keeper() == self.operator.cluster_uid {
                true => Ok(()),
                false => Err(Halt::Foreign(format!(
                    "The operator of another cluster keeps a control plane of this name on the host. To move it here, annotate this resource {ADOPT_ANNOTATION}=true."
                ))),
            };
        }
        for (kind, suffix) in [
            (Kind::of::<Secret>(), store::SUFFIX),
            (Kind::of::<Deployment>(), api_server::SUFFIX),
            (Kind::of::<Service>(), api_server::SUFFIX),
            (Kind::of::<StatefulSet>(), etcd::SUFFIX),
        ] {
            let key = names.key(suffix);
            if self
                .host
                .plot
                .find(&kind, &key)
                .await?
                .is_some_and(|live| !self.host.plot.owns(&live))
            {
                return Err(Halt::Foreign(format!(
                    "The host has a {} {key} that Towline did not make for this resource, and it never takes a control plane over.",
                    kind.name
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn lay_foundation(&self, findings: &mut Findings) -> Result<Foundation, Halt> {
        let (key, plot) = (self.plan.names.key(store::SUFFIX), &self.host.plot);
        let seen = plot.find(&Kind::of::<Secret>(), &key).await?;
        let mut store = match &seen {
            Some(live) => Store(Data::read(live)?),
            None => self.restore_or_found().await?,
        };
        let damaged =
            |problem: String| Failure::new(&format!("use Secret {key} on the host"), problem);
        let layout =
            store.layout().ok_or_else(|| damaged("it does not say how etcd is laid out".into()))?;
        store.set_keeper(&self.operator.cluster_uid);
        let etcd = plot.get(&Kind::of::<StatefulSet>(), &self.plan.names.key(etcd::SUFFIX)).await?;
        if etcd.is_some_and(|etcd| etcd["status"]["availableReplicas"].as_u64() > Some(0)) {
            store.note_that_etcd_runs();
        }
        let authority =
            self.custom_authority().await.map(|custom| store.use_authority(custom.as_ref()));
        let address = self.address(store.address()).await;
        address.iter().flatten().for_each(|address| store.set_address(address));
        let pending = address.as_ref().ok().and_then(|address| address.as_ref().err().copied());
        let failure = authority.and(address).err();
        if let Some(failure) = failure.clone().filter(|_| seen.is_none()) {
            return Err(failure.into());
        }
        let outlook = store.renew(&self.plan, &layout, Timestamp::now()).map_err(damaged)?;
        // Only over what was read: a store that appeared meanwhile has the authorities that count.
        plot.revise(seen, &store.0.clone().into_secret(&key)).await?;
        lock(&self.operator.memories).entry(self.owner.clone()).or_default().store =
            Some((self.host.route.server.clone(), store.clone()));
        lock(&self.operator.memories).entry(self.owner.clone()).or_default().expiry =
            Some(outlook.expiry);
        let message = format!(
            "The next certificate runs out at {:.0}. The next renewal is at {:.0}.",
            outlook.expiry, outlook.renewal
        );
        findings.set(Condition::new(CERTIFICATES_VALID, true, "Issued", message));
        Ok(Foundation { store, layout, pending, failure })
    }

    /// New authorities would shut out every agent, so they are made only where none has ever been.
    async fn restore_or_found(&self) -> Result<Store, Halt> {
        let remembered =
            lock(&self.operator.memories).get(self.owner).and_then(|memory| memory.store.clone());
        if let Some((_, store)) = remembered.filter(|(host, _)| *host == self.host.route.server) {
            return Ok(store);
        }
        let (key, plot) = (self.plan.names.key(store::SUFFIX), &self.host.plot);
        let was_installed =
            self.karmada.status.as_ref().is_some_and(KarmadaStatus::says_we_installed_it)
                || !plot.all::<Secret>().await?.is_empty()
                || !plot.all::<StatefulSet>().await?.is_empty()
                || !plot.all::<Deployment>().await?.is_empty();
        if was_installed {
            let problem = "it is missing, though this control plane has been installed. If hostCluster now names another cluster, change that back; \
                 or else restore the Secret. To start anew with new authorities, delete this resource and create it again";
            return Err(Failure::new(&format!("find Secret {key} on the host"), problem).into());
        }
        let mut layout = Layout::asked(&self.plan);
        if layout.lacks_volume() {
            let (classes, mut has_default) =
                (Objects::of::<StorageClass>(self.host.plot.client()), false);
            let is_default = |class: &Value| {
                json::annotation(class, "storageclass.kubernetes.io/is-default-class")
                    == Some("true")
            };
            classes
                .list(&Scope::default(), |class| has_default |= is_default(&class))
                .await
                .step("list the host's storage classes")?;
            layout = layout.with_default_volume(has_default);
        }
        // The layout is about to be fixed for good, so a mistake in it has to show first.
        self.rehearse_etcd(&layout).await?;
        Ok(Store::found(&layout).map_err(|error| Failure::new("make the authorities", error))?)
    }

    async fn custom_authority(&self) -> Result<Option<Authority>, Failure> {
        let Some(key) =
            self.plan.names.referred(&self.plan.spec.custom_certificate.api_server_ca_cert)
        else {
            return Ok(None);
        };
        let step = format!("use the authority in Secret {key} on the host");
        let secret = self.host.plot.inputs().object::<Secret>(self.owner, &key).await?;
        let data = Data::from(secret.ok_or_else(|| Failure::new(&step, "it is missing"))?);
        Authority::load(data.bytes("tls.crt"), data.bytes("tls.key"))
            .map(Some)
            .map_err(|error| Failure::new(&step, error))
    }

    async fn address(
        &self,
        present: Option<Address>,
    ) -> Result<Result<Address, &'static str>, Failure> {
        let (type_, stated) =
            (self.plan.spec.components.api_server.service_type, self.plan.address.as_deref());
        let service = self.service(present.as_ref()).await?;
        let nodes = match (type_, stated) {
            (ServiceType::NodePort, None) => self
                .host
                .plot
                .inputs()
                .watch::<Node, _>(self.owner, Scope::default(), NodeOutline::of)
                .await?
                .all(),
            _ => Vec::new(),
        };
        let choices = Choices {
            service: &service,
            nodes: nodes.iter().map(|(_, node)| &**node).collect(),
            name_in_host: self.host.is_around_us.then(|| self.plan.names.host(api_server::SUFFIX)),
            known_host: &self.host.route.server.endpoint().host,
            type_,
            stated,
            present,
        };
        Ok(choices.choose())
    }

    /// One that was deleted asks for the port or the address that agents know it by.
    async fn service(&self, present: Option<&Address>) -> Result<std::sync::Arc<Value>, Failure> {
        let (wanted, plot) = (Manifest::of(&api_server::service(&self.plan)), &self.host.plot);
        if let Some(present) = present
            && plot.get(&wanted.kind, &wanted.key()).await?.is_none()
        {
            let mut service = api_server::service(&self.plan);
            let spec = service.spec.get_or_insert_default();
            match self.plan.spec.components.api_server.service_type {
                ServiceType::NodePort => spec
                    .ports
                    .iter_mut()
                    .flatten()
                    .for_each(|port| port.node_port = Some(present.port.into())),
                ServiceType::ClusterIp => {
                    spec.cluster_ip = present.host.parse::<IpAddr>().ok().map(|ip| ip.to_string())
                }
                ServiceType::LoadBalancer => {}
            }
            match plot.ensure(&Manifest::of(&service)).await {
                Err(failure) if failure.cause.code() == Some(422) => {
                    tracing::warn!("{}: its address changes: {failure}", self.owner)
                }
                made => return made,
            }
        }
        plot.ensure(&wanted).await
    }
}
