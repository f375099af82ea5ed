//! Which templates each change concerns.

use std::cmp::Reverse;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::ObjectMeta};
use towline_api::{
    binding::{DESCHEDULING_HELD, EVICTION_HELD, ResourceBinding, SCHEDULED, TargetCluster},
    cluster::ManagedCluster,
    interpreter::TypeName,
    overrides::OverridePolicy,
    propagation::{
        DESCHEDULE_ANNOTATION, PropagationPolicy, REBALANCE_ANNOTATION, ResourceSelector,
    },
    query::{ClusterQuery, SCHEDULING_QUERY},
};
use towline_control::{Cache, Indexed, Key, Watches};
use towline_schedule::propagation::{Member, overrides};

use super::{
    caches::Caches,
    dependencies,
    id::{GroupKind, TemplateId},
    queue::TemplateQueue,
    scoped::Scoped,
    service_policy,
    templates::Templates,
    work::Work,
};

pub(super) fn of_templates(caches: &Caches) -> Watches<TemplateId> {
    let mut watches = caches.read_by(Watches::with_queue(&caches.template_queue.keys));
    for cache in caches.policies.both() {
        let templates = caches.templates.clone();
        watches = watches.on_change(cache, move |_, key, old, new| {
            policy_changed(&templates, key, old, new);
        });
    }
    for cache in caches.overrides.both() {
        let templates = caches.templates.clone();
        let policies = caches.policies.clone();
        watches = watches.on_change(cache, move |_, key, old, new| {
            override_changed(&templates, &policies, key, old, new);
        });
    }
    for cache in caches.bindings.both() {
        let queue = caches.template_queue.clone();
        let templates = caches.templates.clone();
        watches = watches.on_each_and_change(cache, move |_, key, old, new| {
            binding_changed(&queue, &templates, key, old, new);
        });
    }

    let templates = caches.templates.clone();
    let watches = watches.on_change(&caches.customizations, move |_, _, old, new| {
        if old.map(|it| &it.spec) != new.map(|it| &it.spec) {
            for target in old.into_iter().chain(new).map(|it| &it.spec.target) {
                templates
                    .replan(Some(&GroupKind::new(&target.api_version, &target.kind)), |_| true);
            }
        }
    });

    let queue = caches.template_queue.clone();
    let watches = watches.on_each_and_change(&caches.works.cache, move |_, key, old, new| {
        work_changed(&queue, key, old, new);
    });

    let bindings = Bindings::of(caches);
    let watches = of_limits(caches, &bindings, of_teams(caches, watches));

    let queue = caches.template_queue.clone();
    let works = caches.works.cache.clone();
    watches.on_change(&caches.clusters, move |_, key, old, new| {
        cluster_changed(&queue, &bindings, &works, &key.name, old, new);
    })
}

/// Whatever else may keep a template from a cluster, or let it go there.
fn of_limits(
    caches: &Caches,
    bindings: &Bindings,
    watches: Watches<TemplateId>,
) -> Watches<TemplateId> {
    let queue = caches.template_queue.clone();
    let bindings = bindings.clone();
    let clusters = caches.clusters.clone();
    let watches = watches.on_change(caches.queries.cache(), move |_, key, old, new| {
        if key.name == SCHEDULING_QUERY
            && let Some((new, cluster)) = new.zip(clusters.get(&Key::global(&key.namespace)))
        {
            answer_changed(&queue, &bindings, &Member::of(&cluster), old, new);
        }
    });

    let templates = caches.templates.clone();
    let watches = watches.on_change(&caches.quotas, move |_, quota, old, new| {
        if old.map(|it| &it.spec) != new.map(|it| &it.spec) {
            templates.replan(None, |template| template.namespace == quota.namespace);
        }
    });

    // What one binding gives up, another of its namespace may be waiting for.
    let queue = caches.template_queue.clone();
    let quotas = caches.quotas.clone();
    let stuck = Indexed::under_each(caches.bindings.namespaced.clone(), |key, binding| {
        Vec::from_iter(is_stuck(binding).then(|| key.namespace.clone()))
    });
    let watches = watches.on_change(&caches.bindings.namespaced, move |_, key, old, new| {
        let Some(before) =
            old.filter(|it| !it.spec.clusters.is_empty() && is_binding_changed(old, new))
        else {
            return;
        };
        if before.spec.workload_affinity_groups.is_some()
            || !quotas.in_namespace(&key.namespace).is_empty()
        {
            for (other, binding) in
                stuck.of(&key.namespace).into_iter().filter(|(other, _)| other != key)
            {
                queue.replan(TemplateId::of_binding(&other, &binding));
            }
        }
    });

    let queue = caches.template_queue.clone();
    let watches = watches.on_change(&caches.services, move |_, key, old, new| {
        if old.map(|it| &it.spec) != new.map(|it| &it.spec) {
            queue.replan(service_policy::service_id(key));
        }
    });

    let templates = caches.templates.clone();
    let policies = caches.policies.clone();
    watches.on_change(&caches.priority_classes, move |_, _, _, _| {
        for policy in policies.values().iter().filter(|it| it.spec.schedule_priority.is_some()) {
            replan_selected(&templates, &Key::of(&**policy), &policy.spec.resource_selectors);
        }
    })
}

/// All bindings, and among them those that wait for something.
#[derive(Clone)]
struct Bindings {
    all: Scoped<ResourceBinding>,
    stuck: [Indexed<(), ResourceBinding>; 2],
}

impl Bindings {
    fn of(caches: &Caches) -> Self {
        let index = |cache: &Cache<ResourceBinding>| {
            Indexed::under_each(cache.clone(), |_, it| Vec::from_iter(is_stuck(it).then_some(())))
        };
        Self { all: caches.bindings.clone(), stuck: caches.bindings.both().map(index) }
    }

    fn replan_if(&self, queue: &TemplateQueue, is_concerned: impl Fn(&ResourceBinding) -> bool) {
        let mut concerned = Vec::new();
        self.all.each(|key, it| concerned.extend(is_concerned(it).then(|| ranked(key, it))));
        replan_in_order(queue, concerned);
    }

    fn replan_stuck_if(
        &self,
        queue: &TemplateQueue,
        is_concerned: impl Fn(&ResourceBinding) -> bool,
    ) {
        let stuck = self.stuck.iter().flat_map(|index| index.of(&()));
        let concerned = stuck.filter(|(_, it)| is_concerned(it)).map(|(key, it)| ranked(&key, &it));
        replan_in_order(queue, concerned.collect());
    }
}

/// The highest priority comes first, and among equals the oldest.
type Ranked = (Reverse<i64>, Option<Time>, TemplateId);

fn ranked(key: &Key, binding: &ResourceBinding) -> Ranked {
    (
        Reverse(binding.spec.priority()),
        binding.creation_timestamp(),
        TemplateId::of_binding(key, binding),
    )
}

fn replan_in_order(queue: &TemplateQueue, mut all: Vec<Ranked>) {
    all.sort();
    all.into_iter().for_each(|(_, _, id)| queue.replan(id));
}

/// A cluster writes its answers at will, so only what it was asked may wake a template.
fn answer_changed(
    queue: &TemplateQueue,
    bindings: &Bindings,
    member: &Member,
    old: Option<&ClusterQuery>,
    query: &ClusterQuery,
) {
    let Some(new) = &query.status else { return };
    let old = old.and_then(|it| it.status.clone()).unwrap_or_default();
    let may_use_it = |binding: &ResourceBinding| may_use(binding, &member.name, Some(member));
    let mut newly_served = query.spec.kinds.clone();
    newly_served.retain(|kind| new.served_kinds.contains(kind) && !old.served_kinds.contains(kind));
    if !newly_served.is_empty() {
        bindings.replan_if(queue, |binding| {
            let resource = &binding.spec.resource;
            newly_served.contains(&TypeName::new(&resource.api_version, &resource.kind))
                && may_use_it(binding)
        });
    }
    let has_more_room =
        query.spec.requirements.keys().any(|key| new.room.get(key) > old.room.get(key));
    if has_more_room || new.observed_generation != old.observed_generation {
        bindings.replan_stuck_if(queue, may_use_it);
    }
}

pub(super) fn replan_users_of(queue: &TemplateQueue, works: &Cache<Work>, cluster: &str) {
    for id in works.in_namespace(cluster).iter().filter_map(|(_, it)| it.note.template.clone()) {
        queue.replan(id);
    }
}

/// A team's clusters follow its bindings, their sets, and the clusters' labels.
fn of_teams(caches: &Caches, watches: Watches<TemplateId>) -> Watches<TemplateId> {
    let templates = caches.templates.clone();
    let teams = caches.teams.namespaces.clone();
    let replan_teams_if = move |has_changed: bool| {
        if has_changed && !teams.values().is_empty() {
            templates
                .replan(None, |template| teams.get(&Key::global(&template.namespace)).is_some());
        }
    };
    let [on_team, on_set, on_binding, on_cluster] = [(); 4].map(|()| replan_teams_if.clone());
    watches
        .on_change(&caches.teams.namespaces, move |_, _, _, _| on_team(true))
        .on_change(&caches.teams.sets, move |_, _, old, new| {
            on_set(old.map(|it| &it.spec) != new.map(|it| &it.spec))
        })
        .on_change(&caches.teams.bindings, move |_, _, old, new| {
            on_binding(old.is_some() != new.is_some())
        })
        .on_change(&caches.clusters, move |_, _, old, new| {
            on_cluster(old.map(|it| it.labels()) != new.map(|it| it.labels()))
        })
}

fn policy_changed(
    templates: &Templates,
    key: &Key,
    old: Option<&PropagationPolicy>,
    new: Option<&PropagationPolicy>,
) {
    let terms = |policy: &PropagationPolicy| {
        let annotations = [REBALANCE_ANNOTATION, DESCHEDULE_ANNOTATION]
            .map(|key| policy.annotations().get(key).cloned());
        (spec_version(&policy.metadata), annotations)
    };
    if old.map(terms) != new.map(terms) {
        for policy in old.into_iter().chain(new) {
            replan_selected(templates, key, &policy.spec.resource_selectors);
        }
    }
}

fn override_changed(
    templates: &Templates,
    policies: &Scoped<PropagationPolicy>,
    key: &Key,
    old: Option<&OverridePolicy>,
    new: Option<&OverridePolicy>,
) {
    let terms = |policy: &OverridePolicy| {
        (spec_version(&policy.metadata), overrides::all_images_choice(policy))
    };
    if old.map(terms) == new.map(terms) {
        return;
    }
    for policy in old.into_iter().chain(new) {
        match &*policy.spec.resource_selectors {
            [] => templates.replan(None, |template| is_in_scope(key, template)),
            selectors => replan_selected(templates, key, selectors),
        }
    }
    for (waiting, policy) in policies.of(key).in_namespace(&key.namespace) {
        if policy.spec.dependent_overrides.contains(&key.name) {
            replan_selected(templates, &waiting, &policy.spec.resource_selectors);
        }
    }
}

/// A binding's status is our own, so a change of that alone is no news.
pub(super) fn is_binding_changed(
    old: Option<&ResourceBinding>,
    new: Option<&ResourceBinding>,
) -> bool {
    let terms = |binding: &ResourceBinding| {
        let metadata = ObjectMeta { resource_version: None, ..binding.metadata.clone() };
        (metadata, binding.status.is_some())
    };
    old.map(terms) != new.map(terms)
}

fn binding_changed(
    queue: &TemplateQueue,
    templates: &Templates,
    key: &Key,
    old: Option<&ResourceBinding>,
    new: Option<&ResourceBinding>,
) {
    if !is_binding_changed(old, new) {
        return;
    }
    for binding in old.into_iter().chain(new) {
        for dependency in dependencies::of_binding(key, binding) {
            if dependency.name.is_empty() {
                templates.replan(Some(&dependency.kind), |it| it.namespace == key.namespace);
            } else {
                queue.replan(dependency);
            }
        }
        queue.replan(TemplateId::of_binding(key, binding));
    }
}

fn work_changed(queue: &TemplateQueue, key: &Key, old: Option<&Work>, new: Option<&Work>) {
    let is_report = old.zip(new).is_some_and(|(old, new)| old.has_same_spec(new));
    for id in old.into_iter().chain(new).filter_map(|work| work.note.template.clone()) {
        if is_report {
            queue.report(id, Some(&key.namespace));
        } else {
            queue.replan(id);
        }
    }
}

fn cluster_changed(
    queue: &TemplateQueue,
    bindings: &Bindings,
    works: &Cache<Work>,
    name: &str,
    old: Option<&ManagedCluster>,
    new: Option<&ManagedCluster>,
) {
    let [old, new] = [old, new].map(|cluster| cluster.map(Member::of));
    if old == new {
        return;
    }
    // Free capacity changes all the time, and matters only to a binding that lacks room.
    let [old, new] = [old, new].map(|member| member.map(Member::without_room));
    if old == new {
        return bindings.replan_stuck_if(queue, |_| true);
    }
    bindings.replan_if(queue, |binding| is_stuck(binding) || may_use(binding, name, new.as_ref()));
    replan_users_of(queue, works, name);
}

fn is_stuck(binding: &ResourceBinding) -> bool {
    let Some(status) = &binding.status else { return binding.spec.placement.is_some() };
    let is_held =
        [EVICTION_HELD, DESCHEDULING_HELD].iter().any(|it| status.conditions.get(it).is_some());
    binding.spec.placement.is_some() && (is_held || !status.conditions.is_true(SCHEDULED))
}

/// Whether the binding has the cluster, or its placement could choose the cluster as it now is.
fn may_use(binding: &ResourceBinding, name: &str, member: Option<&Member>) -> bool {
    let spec = &binding.spec;
    let lists = |clusters: &[TargetCluster]| clusters.iter().any(|cluster| cluster.name == name);
    if lists(&spec.clusters)
        || spec.required_by.iter().any(|parent| lists(&parent.clusters))
        || spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == name)
    {
        return true;
    }
    let Some((placement, member)) = spec.placement.as_ref().zip(member) else { return false };
    !placement.cluster_affinities.is_empty()
        || placement.cluster_affinity.as_ref().is_none_or(|affinity| member.matches(affinity))
}

fn replan_selected(templates: &Templates, policy: &Key, selectors: &[ResourceSelector]) {
    for selector in selectors {
        let kind = GroupKind::new(&selector.api_version, &selector.kind);
        templates.replan(Some(&kind), |template| {
            is_in_scope(policy, template)
                && (selector.name.is_empty() || selector.name == template.name)
        });
    }
}

fn is_in_scope(policy: &Key, template: &Key) -> bool {
    policy.namespace.is_empty() || policy.namespace == template.namespace
}

fn spec_version(metadata: &ObjectMeta) -> (Option<String>, Option<i64>, bool) {
    (metadata.uid.clone(), metadata.generation, metadata.deletion_timestamp.is_some())
}
