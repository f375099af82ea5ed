//! Starts the components in order, and judges them.

use std::{cell::RefCell, time::Instant};

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{Event, PersistentVolumeClaim, Secret, Service},
};
use towline_api::{
    Condition,
    karmada::{SecretRef, ServiceName},
    operator::PULL_SECRET,
};
use towline_connect::{Access, Credentials, Route, StoredUser};
use towline_control::{Failure, Key, Kind, Objects, Scope, Step, json, lock};

use super::{
    ADMIN_SUFFIX, Pass,
    api_server::{self, External},
    component::{Builder, Part},
    controllers::{CLUSTER_ENTRY, HUB_SUFFIX, KUBE_SUFFIX, KUBECONFIG_KEY},
    etcd::{self, Layout},
    foundation::Foundation,
    inside, kinds,
    status::{CHANGE_REFUSED, DATA_AT_RISK, Findings, Halt, ROLLING},
    store::{self, Store},
};
use crate::{
    Remote,
    health::Health,
    pod::{self, Setting},
    report::{RESYNC, name_ignored},
    secrets::Data,
    site::{Plot, Site, places},
};

struct Parts {
    etcd: Option<Part>,
    api_server: Part,
    clients: [Part; 2],
}

impl Pass<'_> {
    pub(super) async fn build_on(
        &self,
        foundation: &Foundation,
        image: String,
        findings: &mut Findings,
    ) -> Result<String, Halt> {
        let (Foundation { store, layout, pending, .. }, names) = (foundation, &self.plan.names);
        let refusal = layout.refusal(&Layout::asked(&self.plan));
        findings.flag(
            CHANGE_REFUSED,
            refusal
                .as_ref()
                .map(|why| Condition::new(CHANGE_REFUSED, true, "EtcdLayoutIsFixed", why)),
        );
        findings.flag(DATA_AT_RISK, layout.warning());
        let parts = self.parts(store, layout, image, findings).await?;
        let all = || parts.etcd.iter().chain([&parts.api_server]).chain(&parts.clients);

        // What runs already is kept as specified, whatever the others wait for.
        for part in all() {
            if self.host.plot.get(&part.workload.kind, &part.workload.key()).await?.is_some() {
                self.put(part).await?;
            }
        }
        let mut keep = places(all().flat_map(|part| part.others.iter().chain([&part.workload])));
        keep.extend(
            [store::SUFFIX, ADMIN_SUFFIX].map(|suffix| (Kind::of::<Secret>(), names.key(suffix))),
        );
        keep.push((Kind::of::<Service>(), names.key(api_server::SUFFIX)));
        self.host.plot.prune(&kinds(), &keep).await?;

        if let Some(etcd) = &parts.etcd {
            self.put(etcd).await?;
        }
        if let Some(what) = pending.filter(|_| store.address().is_none()) {
            return Err(Halt::Waiting(what.into()));
        }
        let route = self.route(store)?;
        self.publish(store, &route, findings).await?;
        self.note_rollouts(findings).await?;
        self.await_etcd(layout).await?;
        self.put(&parts.api_server).await?;
        let plane = self.await_api_server(store, &route, findings).await?;
        let is_due = lock(&self.operator.memories)
            .get(self.owner)
            .and_then(|memory| memory.groundwork)
            .is_none_or(|at| at.elapsed() > RESYNC);
        let groundwork = is_due || !inside::has_global_set(plane.client()).await?;
        inside::furnish(&plane, &route, groundwork).await?;
        if groundwork {
            lock(&self.operator.memories).entry(self.owner.clone()).or_default().groundwork =
                Some(Instant::now());
        }
        for part in &parts.clients {
            self.put(part).await?;
        }
        self.await_hub(&plane, &route).await
    }

    /// The same judgement with no write, for a suspended control plane.
    pub(super) async fn observe(&self, findings: &mut Findings) -> Result<String, Halt> {
        let store = self.host.plot.secret(&self.plan.names.key(store::SUFFIX)).await?.map(Store);
        let Some((layout, store)) = store
            .filter(|store| store.address().is_some())
            .and_then(|store| Some((store.layout()?, store)))
        else {
            return Err(Halt::Waiting("spec.suspend to be cleared".into()));
        };
        let route = self.route(&store)?;
        self.await_etcd(&layout).await?;
        self.await_hub(&self.await_api_server(&store, &route, findings).await?, &route).await
    }

    async fn parts(
        &self,
        store: &Store,
        layout: &Layout,
        image: String,
        findings: &mut Findings,
    ) -> Result<Parts, Halt> {
        let (plot, names) = (&self.host.plot, &self.plan.names);
        let on_host = async |name: &str| {
            plot.inputs().object::<Secret>(self.owner, &Key::new(&names.namespace, name)).await
        };
        let external = match (layout, &self.plan.spec.components.etcd.external) {
            (Layout::Local { .. }, _) => None,
            (Layout::External, None) => {
                return Err(Halt::Invalid(
                    layout.refusal(&Layout::asked(&self.plan)).unwrap_or_default(),
                ));
            }
            (Layout::External, Some(given)) => {
                let (secret, data) = (
                    &given.secret_ref.name,
                    on_host(&given.secret_ref.name).await?.map(Data::from).unwrap_or_default(),
                );
                if let Some(key) =
                    ["ca.crt", "tls.crt", "tls.key"].iter().find(|key| data.bytes(key).is_empty())
                {
                    return Err(Halt::Waiting(format!(
                        "Secret {}/{secret} on the host, with the key {key}",
                        names.namespace
                    )));
                }
                Some(External { endpoints: &given.endpoints, secret, data })
            }
        };
        // The operator's own pull secret is not copied: this namespace and host may be a tenant's.
        let setting = Setting {
            image,
            has_pull_secret: on_host(PULL_SECRET).await?.is_some(),
            assigns_users: pod::assigns_users_in(plot.client(), &names.namespace).await?,
        };
        let builder = Builder {
            plan: &self.plan,
            store,
            setting: &setting,
            ignored: RefCell::new(self.plan.ignored()),
        };
        let build = || {
            let etcd = if let Layout::Local { members, volume } = layout {
                Some(builder.etcd(*members, volume)?)
            } else {
                None
            };
            Ok(Parts {
                etcd,
                api_server: builder.api_server(external.as_ref())?,
                clients: [builder.kube_controller_manager()?, builder.hub()?],
            })
        };
        let mut parts = build().map_err(Halt::Invalid)?;
        let sample = parts.api_server.workload.clone();
        let all = parts.etcd.iter_mut().chain([&mut parts.api_server]).chain(&mut parts.clients);
        for class in self.drop_refused_priority(&sample, all.map(|part| &mut part.workload)).await {
            builder.ignore(format!(
                "priorityClassName {class} (the host allows it only in a namespace with a ResourceQuota for it)"
            ));
        }
        name_ignored(
            &mut findings.status.conditions,
            &builder.ignored.borrow(),
            findings.generation,
        );
        Ok(parts)
    }

    /// Has the host judge etcd's StatefulSet, and stores nothing.
    pub(super) async fn rehearse_etcd(&self, layout: &Layout) -> Result<(), Halt> {
        let Layout::Local { members, volume } = layout else { return Ok(()) };
        let builder = Builder {
            plan: &self.plan,
            store: &Store::default(),
            setting: &Setting::default(),
            ignored: RefCell::default(),
        };
        let workload = builder.etcd(*members, volume).map_err(Halt::Invalid)?.workload;
        let rehearsed =
            workload.kind.objects(self.host.plot.client()).rehearse_create(&workload.body).await;
        rehearsed.step(format_args!("write {workload}"))?;
        // Kubernetes 1.30 takes a StatefulSet whose claims it will then refuse.
        let claims = Objects::of::<PersistentVolumeClaim>(self.host.plot.client());
        for template in json::items(&workload.body["spec"]["volumeClaimTemplates"]) {
            let claim = serde_json::json!({ "metadata": workload.key().metadata(), "spec": template["spec"] });
            if let Err(error) = claims.rehearse_create(&claim).await
                && error.code() == Some(422)
            {
                return Err(Failure { step: "make a claim for etcd".into(), cause: error }.into());
            }
        }
        Ok(())
    }

    async fn put(&self, part: &Part) -> Result<(), Failure> {
        self.host.plot.ensure_all(&part.others).await?;
        self.host.plot.ensure(&part.workload).await.map(drop)
    }

    /// The operator's way to the new API server, which is also the administrator's.
    fn route(&self, store: &Store) -> Result<Route, Failure> {
        let server = store
            .address()
            .ok_or_else(|| "it has no address".to_owned())
            .and_then(|address| address.url());
        let server = server.map_err(|problem| Failure::new("reach the new API server", problem))?;
        Ok(self.host.route.onward(CLUSTER_ENTRY, server, store.0.bytes("ca.crt").to_vec()))
    }

    async fn publish(
        &self,
        store: &Store,
        route: &Route,
        findings: &mut Findings,
    ) -> Result<(), Failure> {
        let (key, admin) = (self.plan.names.key(ADMIN_SUFFIX), store.pair("karmada"));
        let kubeconfig = route.kubeconfig_for(
            "karmada-admin",
            &StoredUser::Certificate { certificate: &admin.certificate, key: &admin.key },
        );
        // The second key is the one that a hostCluster or a hosted Klusterlet reads.
        let data = Data(
            [KUBECONFIG_KEY, "kubeconfig"]
                .map(|key| (key.to_owned(), kubeconfig.clone().into()))
                .into(),
        );
        self.home.ensure(&data.into_secret(&key)).await?;
        findings.status.secret_ref = SecretRef { namespace: key.namespace, name: key.name };
        findings.status.api_server_service =
            Some(ServiceName { name: self.plan.names.key(api_server::SUFFIX).name });
        Ok(())
    }

    async fn health(&self, kind: Kind, suffix: &str) -> Result<Option<Health>, Failure> {
        let (workload, pods) = (
            self.host.plot.get(&kind, &self.plan.names.key(suffix)).await?,
            self.host.plot.pods().await?,
        );
        Ok(workload.map(|workload| Health::of(&workload, &pods)))
    }

    async fn await_pods(
        &self,
        kind: Kind,
        suffix: &str,
        what: &str,
        needed: impl Fn(&Health) -> i64,
    ) -> Result<(), Halt> {
        match self.health(kind, suffix).await? {
            Some(health) if health.available >= needed(&health) => Ok(()),
            Some(health) => Err(Halt::Waiting(format!(
                "{what}: {}{}",
                health.summary,
                self.why_no_pod(suffix).await
            ))),
            None => Err(Halt::Waiting(format!("{what} to be installed"))),
        }
    }

    /// Unlike a Deployment, a StatefulSet says only in an event why it may not make a pod.
    async fn why_no_pod(&self, suffix: &str) -> String {
        let key = self.plan.names.key(suffix);
        let workload = self.host.plot.get(&Kind::of::<StatefulSet>(), &key).await.ok().flatten();
        let Some(workload) = workload
            .filter(|set| set["status"]["replicas"].as_u64() < set["spec"]["replicas"].as_u64())
        else {
            return String::new();
        };
        let fields =
            format!("involvedObject.uid={},reason=FailedCreate", json::metadata(&workload, "uid"));
        let events = Objects::of::<Event>(self.host.plot.client())
            .list_as::<Event>(&Scope { fields, ..Scope::namespace(&key.namespace) })
            .await;
        let latest = events.into_iter().flatten().max_by_key(|event| event.last_timestamp.clone());
        latest
            .and_then(|event| event.message)
            .map(|message| format!("; {message}"))
            .unwrap_or_default()
    }

    async fn await_etcd(&self, layout: &Layout) -> Result<(), Halt> {
        match layout {
            Layout::Local { .. } => {
                self.await_pods(Kind::of::<StatefulSet>(), etcd::SUFFIX, "etcd", |etcd| {
                    etcd.desired / 2 + 1
                })
                .await
            }
            Layout::External => Ok(()),
        }
    }

    async fn await_api_server(
        &self,
        store: &Store,
        route: &Route,
        findings: &mut Findings,
    ) -> Result<Plot, Halt> {
        self.await_pods(Kind::of::<Deployment>(), api_server::SUFFIX, "the API server", |_| 1)
            .await?;
        let (own, label) = (store.pair("operator"), self.owner.label());
        let access = Access {
            route: route.clone(),
            credentials: Credentials::certificate(own.certificate, own.key),
            namespace: None,
        };
        let site =
            |client: &_| Site::private(client, "", &label, &self.operator.wakers, self.owner);
        let plane =
            self.operator.remote(self.owner, Remote::ControlPlane, access, site).plot(label);
        findings.status.kubernetes_version = inside::probe(plane.client()).await?;
        Ok(plane)
    }

    async fn await_hub(&self, plane: &Plot, route: &Route) -> Result<String, Halt> {
        self.await_pods(Kind::of::<Deployment>(), KUBE_SUFFIX, KUBE_SUFFIX, |_| 1).await?;
        self.await_pods(Kind::of::<Deployment>(), HUB_SUFFIX, "the hub", |_| 1).await?;
        match inside::has_global_set(plane.client()).await? {
            true => Ok(format!("The API server answers at {route}, and its hub runs.")),
            false => Err(Halt::Waiting("the hub to make the global cluster set".into())),
        }
    }

    /// Old pods can keep a control plane ready while new ones fail.
    async fn note_rollouts(&self, findings: &mut Findings) -> Result<(), Failure> {
        let mut unfinished = Vec::new();
        let deployments = [api_server::SUFFIX, KUBE_SUFFIX, HUB_SUFFIX]
            .map(|suffix| (Kind::of::<Deployment>(), suffix));
        for (kind, suffix) in
            [(Kind::of::<StatefulSet>(), etcd::SUFFIX)].into_iter().chain(deployments)
        {
            unfinished.extend(
                self.health(kind, suffix)
                    .await?
                    .filter(|health| !health.is_rolled_out)
                    .map(|health| health.summary),
            );
        }
        let rolling = (!unfinished.is_empty()).then(|| {
            Condition::new(ROLLING, true, "PodsNotCurrent", format!("{}.", unfinished.join(". ")))
        });
        findings.flag(ROLLING, rolling);
        Ok(())
    }
}
