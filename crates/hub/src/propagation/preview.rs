//! What a proposal would do to the works of propagated objects, by the controller's own decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    binding::ResourceBinding,
    propagation::PropagationPolicy,
    work::{ManifestWork, ManifestWorkSpec},
};
use towline_control::{
    Failure, Key, Objects, Scope, Step,
    discovery::{self, Served},
};
use towline_schedule::propagation::failover;

use super::{
    binding::BindingPlan,
    dependencies,
    id::{GroupKind, TemplateId},
    listing::Listing,
    plan::{self, Plan},
    render,
    targets::WorkAction,
    work::Work,
};
use crate::{Proposal, work::names::PROPAGATED_LABEL};

/// One work of one cluster, as it is and as it would be.
#[derive(Clone, Debug)]
pub struct WorkChange {
    pub cluster: String,
    pub before: Option<Arc<ManifestWorkSpec>>,
    pub after: Option<Arc<ManifestWorkSpec>>,
}

#[derive(Default)]
pub struct Forecast {
    pub shifts: Vec<WorkChange>,
    /// Sentences on what would not happen, and why.
    pub notes: BTreeSet<String>,
}

/// For each object, the bindings that take it along.
type Parents = BTreeMap<TemplateId, Vec<ResourceBinding>>;

struct Preview<'a> {
    client: &'a Client,
    proposal: &'a Proposal,
    /// It is empty if the proposal reaches beyond one namespace.
    namespace: &'a str,
    listing: Listing,
    /// By name, then by cluster.
    works: BTreeMap<String, BTreeMap<String, Arc<Work>>>,
    specs: BTreeMap<Key, Arc<ManifestWorkSpec>>,
    templates: BTreeMap<GroupKind, Templates>,
}

/// The objects of one kind.
struct Templates {
    served: Served,
    objects: BTreeMap<Key, Value>,
}

pub async fn preview_propagation(
    client: &Client,
    proposal: &Proposal,
) -> Result<Forecast, Failure> {
    // A change of a policy or a cluster can concern any template.
    let steers = |id: &TemplateId| {
        id.kind.group() == PropagationPolicy::group(&())
            || ["ManagedCluster", "ResourceInterpreterCustomization", "MultiClusterService"]
                .contains(&id.kind.kind())
    };
    let proposed = proposal.0.iter().map(TemplateId::of_object);
    let proposed: Vec<_> = proposed.filter(|id| steers(id) || !id.kind.is_reserved()).collect();
    let Some(first) = proposed.first() else { return Ok(Forecast::default()) };
    let is_one_namespace = proposed.iter().all(|id| id.namespace == first.namespace);
    let namespace = if is_one_namespace { &first.namespace } else { "" };
    let mut preview = match Preview::read(client, proposal, namespace).await {
        // This hub doesn't propagate.
        Err(failure) if failure.cause.is_not_found() => return Ok(Forecast::default()),
        read => read?,
    };
    let mut ids: BTreeSet<_> = proposed.iter().filter(|id| !steers(id)).cloned().collect();
    if proposed.iter().any(steers) {
        ids.extend(preview.selectable().await?);
    }
    preview.load(ids.iter().map(|id| id.kind.clone()).collect()).await?;
    let parents = preview.parents(&mut ids);
    preview.load(ids.iter().map(|id| id.kind.clone()).collect()).await?;
    preview.add_those_selected_by_labels(&mut ids);

    let mut forecast = Forecast::default();
    for policy in preview.listing.policies.unreadable.keys() {
        let sentence = preview.listing.policies.describe(policy);
        forecast.notes.insert(format!("{sentence}. The objects that it has stay as they are."));
    }
    forecast.notes.extend(preview.listing.override_notes());
    for id in &ids {
        preview.with_plan(id, &parents, |mut plan, plural| {
            if let Some(wait) = plan.binding.describe_move(&plan.targets) {
                forecast.notes.insert(format!("{id} moves. {wait}"));
            }
            // The forecast is of how the move ends.
            plan.skip_move();
            forecast.notes.extend(notes(&plan.binding));
            preview.add_changes(&plan, plural, &mut forecast);
        });
    }
    Ok(forecast)
}

impl<'a> Preview<'a> {
    async fn read(
        client: &'a Client,
        proposal: &'a Proposal,
        namespace: &'a str,
    ) -> Result<Self, Failure> {
        let listing = Listing::read(client, proposal, Some(namespace)).await?;
        let mut works = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut specs = BTreeMap::new();
        let keep = |work: Value| {
            let key = Key::of_json(&work);
            if let Ok(spec) = ManifestWorkSpec::deserialize(&work["spec"]) {
                specs.insert(key.clone(), Arc::new(spec));
            }
            if let Some(work) = Work::read(work) {
                works.entry(key.name).or_default().insert(key.namespace, Arc::new(work));
            }
        };
        let scope = Scope::labels(PROPAGATED_LABEL);
        Objects::of::<ManifestWork>(client).list(&scope, keep).await.step("list works")?;
        Ok(Self { client, proposal, namespace, listing, works, specs, templates: BTreeMap::new() })
    }

    /// Every object that has a binding, or is of a kind that a policy selects.
    async fn selectable(&mut self) -> Result<Vec<TemplateId>, Failure> {
        let policies = self.listing.policies.readable.iter();
        let selectors = policies.flat_map(|policy| &policy.spec.resource_selectors);
        self.load(selectors.map(|it| GroupKind::new(&it.api_version, &it.kind)).collect()).await?;
        let mut ids: Vec<_> = self.listing.bindings.keys().cloned().collect();
        for (kind, templates) in &self.templates {
            ids.extend(templates.objects.keys().map(|key| TemplateId::new(kind, key)));
        }
        Ok(ids)
    }

    /// Lists the objects of those kinds that are not loaded yet.
    async fn load(&mut self, mut kinds: BTreeSet<GroupKind>) -> Result<(), Failure> {
        kinds.retain(|kind| !kind.is_reserved() && !self.templates.contains_key(kind));
        let groups =
            discovery::of_groups(self.client, &kinds.iter().map(GroupKind::group).collect()).await;
        let groups = groups.step("look up the hub's kinds")?;
        for kind in &kinds {
            let group = groups.get(kind.group()).cloned().transpose();
            let group = group.step(format_args!("look up {}", kind.kind()))?.unwrap_or_default();
            let Some(served) = kind.find_in(&group) else { continue };
            if served.is_namespaced || self.namespace.is_empty() {
                let listed =
                    self.proposal.list(self.client, &served.as_kind(), self.namespace).await?;
                let objects = listed.into_iter().map(|(key, it)| (key, served.typed(it))).collect();
                self.templates.insert(kind.clone(), Templates { served: served.clone(), objects });
            }
        }
        Ok(())
    }

    /// A dependency that selects by labels stands for every object of its kind and namespace.
    fn add_those_selected_by_labels(&self, ids: &mut BTreeSet<TemplateId>) {
        let all = self.templates.iter().flat_map(|(kind, templates)| {
            templates.objects.keys().map(move |key| TemplateId::new(kind, key))
        });
        let selected: Vec<_> = all.filter(|id| ids.contains(&id.of_any_name())).collect();
        ids.extend(selected);
    }

    /// The bindings that each object would go along with. Adds to `ids` those that gain or lose one.
    fn parents(&self, ids: &mut BTreeSet<TemplateId>) -> Parents {
        let mut parents = Parents::new();
        let mut affected = Vec::new();
        for id in self.listing.bindings.keys().chain(&*ids).collect::<BTreeSet<_>>() {
            let mut binding = self.listing.bindings.get(id).cloned();
            let listed = |binding| dependencies::of_binding(&Key::of(binding), binding);
            let mut needed = binding.as_ref().map(listed).unwrap_or_default();
            if ids.contains(id) {
                self.with_plan(id, &Parents::new(), |mut plan, _| {
                    if !plan.binding.is_frozen {
                        plan.skip_move();
                        affected.append(&mut needed);
                        needed =
                            plan.binding.dependencies.iter().map(dependencies::id_of).collect();
                        affected.extend(needed.clone());
                        binding = Some(plan.binding.object);
                    }
                });
            }
            for dependency in needed {
                parents.entry(dependency).or_default().extend(binding.clone());
            }
        }
        ids.extend(affected);
        parents
    }

    /// Calls `visit` with the template's plan and the plural of its kind, unless the hub would
    /// leave the template alone.
    fn with_plan(&self, id: &TemplateId, parents: &Parents, visit: impl FnOnce(Plan<'_>, &str)) {
        let Some(Templates { served, objects }) = self.templates.get(&id.kind) else { return };
        let Some(template) = objects.get(&id.key()) else { return };
        let no_works = BTreeMap::new();
        let works = self.works.get(&id.work_name()).unwrap_or(&no_works);
        let by_labels = parents.get(&id.of_any_name()).into_iter().flatten();
        let by_labels = by_labels.filter(|parent| dependencies::takes_along(parent, id, template));
        let parents = parents.get(id).into_iter().flatten().chain(by_labels).collect();
        let has_status = served.has_subresource("status");
        self.listing.with_snapshot(id, template, has_status, works, parents, |snapshot| {
            if snapshot.unreadable_holder().is_none() {
                let mut plan = plan::plan(snapshot, || snapshot.now);
                plan.skip_new_evictions();
                visit(plan, &served.plural);
            }
        });
    }

    fn add_changes(&self, plan: &Plan<'_>, plural: &str, forecast: &mut Forecast) {
        let binding = &plan.binding;
        let id = binding.snapshot.id;
        for target in &plan.targets {
            let cluster = target.cluster.clone();
            let before = self.stored_spec(binding, &cluster);
            let rendered = match target.action {
                WorkAction::Write => {
                    render::work(binding, plural, target).map_err(|why| why.to_string())
                }
                WorkAction::Suspend => Err("Delivery is suspended.".into()),
                WorkAction::Keep(why) => Err(why.to_string()),
            };
            if before.is_none() && rendered.is_ok() && !id.namespace.is_empty() {
                let namespace = &id.namespace;
                forecast.notes.insert(format!(
                    "Namespace {namespace} is created where it is missing, and is never removed."
                ));
            }
            let after = match rendered {
                Ok(spec) => Some(Arc::new(spec)),
                Err(why) => {
                    forecast.notes.insert(format!("{id} stays as it is on {cluster}: {why}"));
                    before.clone()
                }
            };
            forecast.shifts.push(WorkChange { cluster, before, after });
        }
        for cluster in binding.snapshot.works.keys().filter(|cluster| !plan.has_target(cluster)) {
            let mut before = self.stored_spec(binding, cluster);
            // The hub orphans a work before it deletes it, if the policy now asks for that.
            if let Some(spec) = &mut before
                && binding.object.spec.preserve_resources_on_deletion
            {
                Arc::make_mut(spec).delete_option = render::delete_option(binding);
            }
            forecast.shifts.push(WorkChange { cluster: cluster.clone(), before, after: None });
        }
    }

    fn stored_spec(&self, plan: &BindingPlan<'_>, cluster: &str) -> Option<Arc<ManifestWorkSpec>> {
        let work = plan.snapshot.works.get(cluster).filter(|work| !work.meta.is_terminating)?;
        let mut spec = self.specs.get(&Key::new(cluster, &plan.snapshot.id.work_name()))?.clone();
        // A suspended work only reads, but still owns what it wrote.
        if work.note.is_suspended {
            Arc::make_mut(&mut spec).manifest_configs.clear();
        }
        Some(spec)
    }
}

/// Sentences on what does not happen, or not yet.
fn notes(plan: &BindingPlan<'_>) -> Vec<String> {
    let snapshot = plan.snapshot;
    let id = snapshot.id;
    let mut notes = Vec::new();
    if let Some(refusal) = &plan.refusal {
        notes.push(format!("{id} is not scheduled anew: {}.", refusal.message));
    }
    if plan.claim.is_some_and(|claim| claim.is_dormant) {
        notes.push(format!("{id} has a lazy policy, whose changes wait for its next edit."));
    }
    if let Some(why) = &plan.held_eviction {
        notes.push(format!("{id} is to be evicted. {why}"));
    }
    let unhealthy = plan.memory.unhealthy();
    for (time, task) in
        failover::foreseen(&plan.object.spec, snapshot.members, &unhealthy, snapshot.now)
    {
        if time > snapshot.now {
            notes.push(format!(
                "{id} is evicted from {} at {time:.0}. {}",
                task.from_cluster, task.message
            ));
        }
    }
    notes
}
