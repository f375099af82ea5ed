use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    Time, binding::ResourceBinding, capacity::WANTED_ANNOTATION, cluster::ManagedCluster,
};
use towline_control::{
    Controller, Failure, Health, Key, Next, ObjectRef, Outcome, Step, Unfinished, Watches,
};

use super::plan::{self, Needs, Problem, Serving};
use crate::propagation::{
    caches::{ALL_POLICIES, Caches},
    dependencies,
    id::{GroupKind, TemplateId},
    memory::Memory,
    questions::needs_room,
    service_policy::service_id,
    templates::{KindState, Templates, look_up},
    watches::is_binding_changed,
};

/// A CRD's arrival is no event to us.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// Each reconcile reads every binding, so a burst of changes shares one.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct PolicyController<'a> {
    caches: &'a Caches,
}

impl Controller for PolicyController<'_> {
    type Key = &'static str;
    const NAME: &'static str = "policies";
    const WORKERS: usize = 1;

    fn watches(&self) -> Watches<Self::Key> {
        let caches = self.caches;
        let mut watches = Watches::with_queue(&caches.policy_queue).at_start(ALL_POLICIES);
        for cache in caches.policies.both() {
            watches = watches.on_change(cache, |queue, _, _, _| queue.add(ALL_POLICIES));
        }
        for cache in caches.overrides.both() {
            watches = watches.on_change(cache, |queue, _, _, _| queue.add(ALL_POLICIES));
        }
        for cache in caches.bindings.both() {
            let templates = caches.templates.clone();
            watches = watches.on_change(cache, move |queue, key, old, new| {
                if is_binding_changed(old, new) && changes_needs(&templates, key, old, new) {
                    queue.add(ALL_POLICIES);
                }
            });
        }
        let watches = watches
            .on_change(&caches.priority_classes, |queue, _, _, _| queue.add(ALL_POLICIES))
            .on_change(&caches.services, |queue, _, old, new| {
                if old.is_some() != new.is_some() {
                    queue.add(ALL_POLICIES);
                }
            });
        // A cluster that comes or goes also changes which names in a policy are unknown.
        watches.on_change(&caches.clusters, |queue, _, old, new| {
            if old.map(is_asked_for_capacity) != new.map(is_asked_for_capacity) {
                queue.add(ALL_POLICIES);
            }
        })
    }

    async fn reconcile(&self, _: &Self::Key) -> Outcome {
        let caches = self.caches;
        let mut needs = Needs::default();
        caches.policies.each(|_, policy| needs.add_policy(policy));
        caches.bindings.each(|key, binding| needs.add_binding(key, binding));
        caches.services.each(|key, _| needs.add_kind(service_id(key).kind));
        let mut watches_all =
            caches.templates.watch_only(&caches.client, needs.kinds.clone()).await;

        // One object that cannot be written holds up no other.
        let mut failures = self.ask_for_capacity(needs.free_capacity).await;
        for policy in caches.policies.values() {
            let has_class = |name: &str| caches.priority_classes.get(&Key::global(name)).is_some();
            let problems = plan::problems(
                &policy,
                &caches.members.all(),
                |kind| self.serving(kind),
                has_class,
            );
            watches_all &= !problems.iter().any(|it| matches!(it, Problem::WatchFailed { .. }));
            if let Some(patch) = plan::policy_patch(&policy, &problems) {
                let key = Key::of(&*policy);
                let written = caches.policies.of(&key).patch(&policy, patch).await;
                failures.extend(written.step(format_args!("mark policy {key}")).err());
            }
        }
        watches_all &= self.annotate_overrides(&needs, &mut failures).await;

        if let Some(failure) = failures.into_iter().next() {
            return Err(failure.into());
        }
        if !watches_all {
            let waiting =
                Unfinished::waiting("KindNotWatched", "a selected kind cannot be watched");
            return Err(waiting.recheck_after(LOOK_AGAIN));
        }
        Ok(Next::Idle)
    }

    fn object(&self, _: &Self::Key) -> Option<ObjectRef> {
        None
    }

    fn pause_after(&self, _: &Self::Key) -> Duration {
        PAUSE
    }
}

impl<'a> PolicyController<'a> {
    pub(in crate::propagation) fn new(caches: &'a Caches) -> Self {
        Self { caches }
    }

    /// Asks every cluster for its free capacity, or withdraws that.
    async fn ask_for_capacity(&self, is_wanted: bool) -> Vec<Failure> {
        let mut failures = Vec::new();
        for cluster in self.caches.clusters.values() {
            if is_asked_for_capacity(&cluster) != is_wanted {
                let since = is_wanted.then(|| Time::from(Timestamp::now()));
                let patch = json!({ "metadata": { "annotations": { WANTED_ANNOTATION: since } } });
                let written = self.caches.clusters.patch(&cluster, patch).await;
                let name = cluster.name_any();
                failures.extend(written.step(format_args!("annotate cluster {name}")).err());
            }
        }
        failures
    }

    /// Returns whether the hub serves every kind that they select.
    async fn annotate_overrides(&self, needs: &Needs, failures: &mut Vec<Failure>) -> bool {
        let policies = self.caches.overrides.values();
        // An override alone is no reason to watch a kind, so those that nothing propagates are looked up.
        let selectors = policies.iter().flat_map(|policy| &policy.spec.resource_selectors);
        let kinds = selectors.map(|selector| GroupKind::new(&selector.api_version, &selector.kind));
        let unwatched: Vec<_> = kinds.filter(|kind| !needs.kinds.contains(kind)).collect();
        let looked_up = look_up(&self.caches.client, &Vec::from_iter(&unwatched)).await;
        let serving = |kind: &GroupKind| match looked_up.get(kind) {
            Some(Ok(Some(served))) => Some(Serving::Served {
                api_version: served.api_version(),
                is_namespaced: served.is_namespaced,
                watch_error: None,
            }),
            Some(Ok(None)) => Some(Serving::NotServed),
            Some(Err(cause)) => Some(Serving::Unknown(cause.to_string())),
            None => self.serving(kind),
        };
        let mut serves_all = true;
        for policy in &policies {
            let problems = needs.problems_of_override(policy, &self.caches.members.all(), serving);
            serves_all &= !problems
                .iter()
                .any(|it| matches!(it, Problem::NotServed { .. } | Problem::LookUpFailed { .. }));
            if let Some(patch) = plan::override_patch(policy, &problems) {
                let key = Key::of(&**policy);
                let written = self.caches.overrides.of(&key).patch(policy, patch).await;
                failures.extend(written.step(format_args!("mark override policy {key}")).err());
            }
        }
        serves_all
    }

    fn serving(&self, kind: &GroupKind) -> Option<Serving> {
        Some(match self.caches.templates.state(kind)? {
            KindState::NotServed => Serving::NotServed,
            KindState::Unknown(cause) => Serving::Unknown(cause.to_string()),
            KindState::Watched(watched) => Serving::Served {
                api_version: watched.served.api_version(),
                is_namespaced: watched.served.is_namespaced,
                watch_error: match &*watched.cache.health().borrow() {
                    Health::Failing(error) if error.status().is_some() => Some(error.to_string()),
                    _ => None,
                },
            },
        })
    }
}

fn is_asked_for_capacity(cluster: &ManagedCluster) -> bool {
    cluster.annotations().contains_key(WANTED_ANNOTATION)
}

fn changes_needs(
    templates: &Templates,
    key: &Key,
    old: Option<&ResourceBinding>,
    new: Option<&ResourceBinding>,
) -> bool {
    let Some(new) = new else { return true };
    let old_images = old.map(|old| Memory::of(old).images_left_out).unwrap_or_default();
    let mut needed = dependencies::of_binding(key, new);
    needed.push(TemplateId::of_binding(key, new));
    old.is_some_and(|old| needs_room(&old.spec)) != needs_room(&new.spec)
        || old_images != Memory::of(new).images_left_out
        || needed.iter().any(|id| templates.state(&id.kind).is_none())
}
