use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Client, Resource, ResourceExt};
use towline_api::{
    ConditionStatus,
    addon::{
        CONFIGURED, HealthCheck, HealthCheckMode, INVALID_CONFIGS_REASON, MANIFEST_APPLIED,
        TOKEN_READY,
    },
    addon_template::REGISTRIES_ANNOTATION,
    cluster::{AVAILABLE, ManagedCluster},
};
use towline_control::{Controller, Failure, Key, Next, ObjectRef, Outcome, Step, Watches};

use super::{
    hooks,
    plan::{self, HOOK_FINALIZERS},
    reconcile::Reconcile,
    rights::{self, Rights},
    status,
    works::{WorkError, Works},
};
use crate::{
    addon::{
        caches::Caches,
        config::Config,
        definition::Definition,
        progress::{self, WRITE_FAILED},
        rollout::install,
        template::{Template, registration},
        work,
    },
    registration::{holder::Holder, roles},
};

pub(in crate::addon) struct ClusterAddOnController<'a> {
    caches: &'a Caches<'a>,
    rights: Rights<'a>,
}

impl Controller for ClusterAddOnController<'_> {
    type Key = Key;
    const NAME: &'static str = "cluster add-on";
    const WORKERS: usize = 8;

    fn watches(&self) -> Watches<Key> {
        let Caches { fleet, definitions, addons, live, revisions, works, .. } = self.caches;
        let of_cluster = || {
            let addons = addons.cache.clone();
            move |name: &str| {
                addons.in_namespace(name).into_iter().map(|(key, _)| key).collect::<Vec<_>>()
            }
        };
        let [of_holder, of_cluster] = [of_cluster(), of_cluster()];
        let by_name = addons.clone();
        let all = addons.cache.clone();
        let watches = Watches::new()
            .map(&addons.cache, |key, _| [key.clone()])
            .map(&works.cache, |_, work| [work.addon.clone()])
            .map(fleet.holders(), move |_, holder| of_holder(&holder.cluster().unwrap_or_default()))
            .reads(&live.templates)
            .reads(&revisions.index.cache)
            .on_change(&live.deployments, move |queue, _, old: Option<&Config>, new| {
                // An annotation has changed it, which no hash shows.
                if old.zip(new).is_some_and(|(old, new)| old.hash == new.hash) {
                    all.each(|key, _| queue.add(key.clone()));
                }
            })
            .on_change(definitions, move |queue, key, old, new| {
                let roles = |it: &Definition| (it.is_managed(), it.is_template());
                if old.map(roles) != new.map(roles) {
                    queue.add_all(by_name.of(&key.name).into_iter().map(|(key, _)| key));
                }
            })
            .on_change(fleet.clusters(), move |queue, key, old, new| {
                if old.map(cluster_facts) != new.map(cluster_facts) {
                    queue.add_all(of_cluster(&key.name));
                }
            });
        self.rights.add_watches(watches)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let fleet = self.caches.fleet;
        let Some(mut addon) = fleet.addons().get(key) else {
            if fleet.addons().is_absent(key) {
                self.rights.bind(key, None, Vec::new()).await?;
                self.rights.withdraw_tokens(key).await?;
            }
            return Ok(Next::Idle);
        };
        if let Some(patch) = addon.missing_in_object() {
            addon = fleet
                .addons()
                .patch(&addon, patch.clone())
                .await
                .step("mirror its install namespace")?;
        }
        let mut this = Reconcile {
            key,
            status: addon.status_or_default(),
            addon,
            cluster: fleet.clusters().get(&Key::global(&key.namespace)),
            holder: fleet.holders().get(&Holder::key(&key.namespace)).unwrap_or_default(),
            failures: Vec::new(),
            next: Next::Idle,
            now: Timestamp::now(),
        };
        self.keep_token_account(&mut this).await;
        let is_template = self.caches.runs_template(&this.addon);
        let mut may_go = this.addon.is_terminating() && plan::skips_hooks(&this.addon);
        if is_template {
            may_go |= self.run_template(&mut this).await?;
        }
        self.judge_progress(&mut this, is_template);
        let mut addon = this.addon.write_status(fleet.addons(), &this.status).await?;
        for finalizer in HOOK_FINALIZERS.iter().filter(|_| may_go) {
            addon = fleet
                .addons()
                .set_finalizer(&addon, finalizer, false)
                .await
                .step("remove its finalizer")?;
        }
        this.failures.into_iter().next().map_or(Ok(this.next), |failure| Err(failure.into()))
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.caches.fleet.addons().object_ref(key))
    }
}

/// All of a cluster that its add-ons depend on.
fn cluster_facts(cluster: &ManagedCluster) -> impl PartialEq {
    let states =
        [cluster.spec.hub_accepts_client, install::is_active(cluster), is_unreachable(cluster)];
    (states, cluster.pause().is_some(), registries(cluster), crate::admin::Removal::of(cluster))
}

fn is_unreachable(cluster: &ManagedCluster) -> bool {
    let available = cluster.status.as_ref().and_then(|status| status.conditions.status(AVAILABLE));
    available == Some(ConditionStatus::Unknown)
}

fn registries(cluster: &ManagedCluster) -> &str {
    cluster.annotations().get(REGISTRIES_ANNOTATION).map_or("", String::as_str)
}

impl<'a> ClusterAddOnController<'a> {
    /// `manager` acts as the add-on manager's account. `labels` go on the roles and bindings.
    pub(in crate::addon) fn new(
        caches: &'a Caches<'a>,
        manager: &Client,
        labels: &'a BTreeMap<String, String>,
    ) -> Self {
        Self { caches, rights: Rights::new(manager, labels) }
    }

    /// The account stays while the add-on is being deleted, since its hooks may need it.
    async fn keep_token_account(&self, this: &mut Reconcile<'_>) {
        if !this.has_token() {
            match self.rights.withdraw_tokens(this.key).await {
                Ok(had_one) => {
                    this.status.conditions.retain(|it| !had_one || it.type_ != TOKEN_READY)
                }
                Err(failure) => this.failures.push(failure),
            }
        } else if this.may_write() {
            let agents = roles::subjects(&this.key.namespace, &this.holder);
            match self.rights.offer_tokens(this.key, this.owner().as_ref(), agents).await {
                Ok(uid) => this
                    .status
                    .conditions
                    .set(status::token_ready(&rights::account_key(this.key), &uid), this.now),
                Err(failure) => this.fail(failure.clone(), status::token_failed(&failure)),
            }
        }
    }

    /// Says whether nothing holds up the add-on's removal.
    async fn run_template(&self, this: &mut Reconcile<'_>) -> Result<bool, Failure> {
        let configs = self.caches.configs_of(&this.addon);
        let Some((configs, template)) =
            configs.as_ref().and_then(|it| Some((it, it.for_cluster(this.key)?)))
        else {
            self.note_works(this, None);
            return Ok(this.addon.is_terminating());
        };
        // A config that only stands in for the cluster's own gives it no rights, and moves no Secret.
        if this.may_write() && configs.is_exact {
            self.register(this, &template).await;
        }
        let cluster = this.cluster.clone();
        let owner = this.addon.controller_owner_ref(&()).unwrap_or_default();
        let works = Works {
            writer: &self.caches.writer,
            template,
            registries: cluster.as_deref().map_or("", registries),
            hashes: work::hashes_of(this.addon.config_references()),
            owner: OwnerReference { block_owner_deletion: Some(true), ..owner },
        };
        if this.addon.is_terminating() {
            return Ok(hooks::run(self.caches, this, &works).await);
        }
        let has_hooks = template.has_hooks();
        if has_hooks {
            let held = self
                .caches
                .fleet
                .addons()
                .set_finalizer(&this.addon, HOOK_FINALIZERS[0], true)
                .await;
            this.addon = held.step("add its finalizer")?;
        }
        let mut error = None;
        if this.may_write() {
            error = works
                .deploy(&self.caches.deployed_works(&this.addon), configs.is_exact)
                .await
                .err();
        }
        self.note_works(this, error);
        Ok(!has_hooks)
    }

    async fn register(&self, this: &mut Reconcile<'_>, template: &Template<'_>) {
        let wanted = &template.spec.registration;
        let status = &mut this.status;
        status.supported_configs = status::supported_configs();

        status.namespace = template.install_namespace();
        status.registrations = registration::entries(this.key, wanted, &status.registrations);

        let bindings = registration::bindings(this.key, wanted, this.has_token());
        match self.rights.bind(this.key, this.owner().as_ref(), bindings).await {
            Ok(()) => this.status.conditions.set(status::registered(!wanted.is_empty()), this.now),
            Err(failure) => this.fail(failure.clone(), status::not_registered(&failure)),
        }
    }

    /// Sets `ManifestApplied` and `Available`.
    fn note_works(&self, this: &mut Reconcile<'_>, error: Option<WorkError>) {
        let Some(configured) = this.addon.condition(CONFIGURED).cloned() else { return };
        let works = self.caches.works_of(&this.addon);
        // The agent would otherwise write `Available` too, even on a cluster that waits for its first turn.
        this.status.health_check = Some(HealthCheck { mode: HealthCheckMode::Customized });
        let conditions = &mut this.status.conditions;
        if !this.cluster.as_deref().is_some_and(is_unreachable) {
            conditions.set(status::available(&works), this.now);
        }
        match error {
            Some(WorkError::Request(failure)) => {
                let condition = status::not_written(&format!("The hub {failure}"));
                this.fail(failure, condition);
            }
            Some(error) => conditions.set(status::not_written(&error.to_string()), this.now),
            None if configured.reason == INVALID_CONFIGS_REASON => {
                conditions.set(status::not_written(&configured.message), this.now);
            }
            None => match status::applied(&works) {
                Some(applied) => conditions.set(applied, this.now),
                None => conditions
                    .retain(|it| it.type_ != MANIFEST_APPLIED || it.reason != WRITE_FAILED),
            },
        }
    }

    fn judge_progress(&self, this: &mut Reconcile<'_>, is_template: bool) {
        let definition = self.caches.definitions.get(&Key::global(&this.key.name));
        let is_managed = definition.is_some_and(|definition| definition.is_managed());
        if is_managed && this.addon.condition(CONFIGURED).is_some() && !this.addon.is_terminating()
        {
            let progress = progress::of(
                &this.addon,
                &this.status,
                &self.caches.works_of(&this.addon),
                is_template,
            );
            progress::record(&mut this.status, progress.condition, this.now);
        }
    }
}
