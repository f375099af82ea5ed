//! What a proposal would do to the works of propagated objects, by the controller's own decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::{Client, Resource, ResourceExt};
use serde_json::Value;
use towline_api::{
    binding::ResourceBinding,
    cluster::ManagedCluster,
    overrides::OverridePolicy,
    propagation::PropagationPolicy,
    work::{ManifestWork, ManifestWorkSpec},
};
use towline_control::{Failure, Key, Kind, Objects, Scope, Step, discovery};
use towline_schedule::propagation::{Member, failover, moves::Move};

use super::{
    copies::{self, Wish},
    draft::Draft,
    id::{GroupKind, TemplateId},
    listed::{Listed, override_note},
    marks, render,
    scene::Scene,
    works::{LABEL, Work},
};
use crate::Proposal;

/// One work of one cluster, as it is and as it would be.
#[derive(Clone, Debug)]
pub struct Shift {
    pub cluster: String,
    pub before: Option<Arc<ManifestWorkSpec>>,
    pub after: Option<Arc<ManifestWorkSpec>>,
}

#[derive(Default)]
pub struct Forecast {
    pub shifts: Vec<Shift>,
    /// Sentences on what would not happen, and why.
    pub notes: BTreeSet<String>,
}

type Parents = BTreeMap<TemplateId, Vec<ResourceBinding>>;

struct Preview<'a> {
    client: &'a Client,
    proposal: &'a Proposal,
    /// Empty if the proposal reaches beyond one.
    namespace: String,
    policies: Listed<PropagationPolicy>,
    overrides: Listed<OverridePolicy>,
    bindings: BTreeMap<TemplateId, ResourceBinding>,
    members: Vec<Member>,
    /// By name, then by cluster.
    works: BTreeMap<String, BTreeMap<String, Arc<Work>>>,
    specs: BTreeMap<Key, Arc<ManifestWorkSpec>>,
    /// Each kind's plural and objects.
    templates: BTreeMap<GroupKind, (String, BTreeMap<Key, Value>)>,
}

fn id_of(object: &Value) -> TemplateId {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    TemplateId::new(&GroupKind::new(api_version, kind), &Key::of_json(object))
}

pub async fn preview_propagation(
    client: &Client,
    proposal: &Proposal,
) -> Result<Forecast, Failure> {
    let steers = |id: &TemplateId| {
        id.kind.0 == PropagationPolicy::group(&()) || id.kind.1 == "ManagedCluster"
    };
    let proposed: Vec<_> =
        proposal.0.iter().map(id_of).filter(|id| steers(id) || !id.kind.is_reserved()).collect();
    let namespaces: BTreeSet<_> = proposed.iter().map(|id| &*id.namespace).collect();
    let Some(namespace) =
        namespaces.first().map(|first| if namespaces.len() == 1 { first } else { "" })
    else {
        return Ok(Forecast::default());
    };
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
    let mut forecast = Forecast::default();
    let policy_note = |sentence| format!("{sentence}. The objects that it has stay as they are.");
    forecast.notes.extend(preview.policies.unreadable.values().map(policy_note));
    forecast.notes.extend(preview.overrides.unreadable.values().map(override_note));
    for id in &ids {
        preview.with_draft(id, &parents, |draft, plural| {
            let waiting = draft.describe_move(&copies::of(draft));
            forecast.notes.extend(waiting.map(|what| format!("{id} moves. {what}")));
            // The forecast is of how the move ends.
            draft.memory.moving = Move::default();
            preview.foresee(draft, plural, &mut forecast)
        });
    }
    Ok(forecast)
}

impl<'a> Preview<'a> {
    async fn read(
        client: &'a Client,
        proposal: &'a Proposal,
        namespace: &str,
    ) -> Result<Self, Failure> {
        let cluster_kind = Kind::of::<ManagedCluster>();
        let (policies, overrides, bindings, clusters) = tokio::try_join!(
            Listed::read(client, proposal, Some(namespace)),
            Listed::read(client, proposal, Some(namespace)),
            Listed::<ResourceBinding>::read(client, proposal, Some(namespace)),
            proposal.list(client, &cluster_kind, ""),
        )?;
        let (mut works, mut specs) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeMap::new());
        let keep = |work: Value| {
            let key = Key::of_json(&work);
            specs.extend(
                serde_json::from_value(work["spec"].clone()).map(|spec| (key.clone(), spec)),
            );
            works
                .entry(key.name)
                .or_default()
                .extend(Work::read(work).map(|work| (key.namespace, Arc::new(work))));
        };
        Objects::of::<ManifestWork>(client)
            .list(&Scope::labels(LABEL), keep)
            .await
            .step("list works")?;
        let clusters = clusters
            .into_values()
            .filter_map(|cluster| Some(towline_control::Partial::decode(&cluster).ok()?.object));
        let by_template = |binding| (TemplateId::of_binding(&Key::of(&binding), &binding), binding);
        Ok(Self {
            namespace: namespace.to_owned(),
            bindings: bindings.readable.into_iter().map(by_template).collect(),
            members: clusters.map(|cluster| Member::of(&cluster)).collect(),
            templates: BTreeMap::new(),
            client,
            proposal,
            policies,
            overrides,
            works,
            specs,
        })
    }

    /// Every object that has a binding, or is of a kind that a policy selects.
    async fn selectable(&mut self) -> Result<Vec<TemplateId>, Failure> {
        let selectors =
            self.policies.readable.iter().flat_map(|policy| &policy.spec.resource_selectors);
        self.load(
            selectors
                .map(|selector| GroupKind::new(&selector.api_version, &selector.kind))
                .collect(),
        )
        .await?;
        let loaded = self
            .templates
            .iter()
            .flat_map(|(kind, (_, objects))| objects.keys().map(|key| TemplateId::new(kind, key)));
        Ok(loaded.chain(self.bindings.keys().cloned()).collect())
    }

    async fn load(&mut self, mut kinds: BTreeSet<GroupKind>) -> Result<(), Failure> {
        kinds.retain(|kind| !kind.is_reserved() && !self.templates.contains_key(kind));
        let groups = kinds.iter().map(|kind| &*kind.0).collect();
        let groups =
            discovery::of_groups(self.client, &groups).await.step("look up the hub's kinds")?;
        for kind in &kinds {
            let all = groups
                .get(&kind.0)
                .cloned()
                .transpose()
                .step(format_args!("look up {}", kind.1))?;
            let served = all
                .into_iter()
                .flatten()
                .find(|served| served.kind == kind.1 && served.can_be_watched);
            if let Some(served) =
                served.filter(|served| served.is_namespaced || self.namespace.is_empty())
            {
                let objects =
                    self.proposal.list(self.client, &served.as_kind(), &self.namespace).await?;
                let typed =
                    objects.into_iter().map(|(key, object)| (key, served.typed(object))).collect();
                self.templates.insert(kind.clone(), (served.plural, typed));
            }
        }
        Ok(())
    }

    /// The bindings that each object would go along with. Adds to `ids` those that gain or lose one.
    fn parents(&self, ids: &mut BTreeSet<TemplateId>) -> Parents {
        let (mut parents, mut affected) = (Parents::new(), Vec::new());
        for id in self.bindings.keys().chain(&*ids).collect::<BTreeSet<_>>() {
            let stored = self
                .bindings
                .get(id)
                .map(|binding| (binding.clone(), marks::dependencies(&Key::of(binding), binding)));
            let drafted = ids.contains(id).then(|| {
                self.with_draft(id, &Parents::new(), |draft, _| {
                    (!draft.is_frozen).then(|| (draft.binding.clone(), draft.dependencies()))
                })
            });
            let drafted = drafted.flatten().flatten();
            if drafted.is_some() {
                affected
                    .extend(stored.iter().chain(&drafted).flat_map(|(_, needed)| needed.clone()));
            }
            if let Some((binding, needed)) = drafted.or(stored) {
                needed
                    .into_iter()
                    .for_each(|needed| parents.entry(needed).or_default().push(binding.clone()));
            }
        }
        ids.extend(affected);
        parents
    }

    fn with_draft<R>(
        &self,
        id: &TemplateId,
        parents: &Parents,
        visit: impl FnOnce(&mut Draft<'_>, &str) -> R,
    ) -> Option<R> {
        let (plural, objects) = self.templates.get(&id.kind)?;
        let (template, no_works) = (objects.get(&id.key())?, BTreeMap::new());
        let reaches =
            |namespace: Option<String>| namespace.is_none_or(|namespace| namespace == id.namespace);
        let scene = Scene {
            contents: marks::contents(template),
            binding: self.bindings.get(id),
            policies: self
                .policies
                .readable
                .iter()
                .filter(|policy| reaches(policy.namespace()))
                .collect(),
            overrides: self
                .overrides
                .readable
                .iter()
                .filter(|policy| reaches(policy.namespace()))
                .collect(),
            members: &self.members,
            works: self.works.get(&id.work_name()).unwrap_or(&no_works),
            now: Timestamp::now(),
            id,
            template,
        };
        if scene.holder().is_some_and(|key| self.policies.unreadable.contains_key(&key)) {
            return None;
        }
        let mut draft = Draft::new(&scene, scene.claim(), &id.binding_key(|_| true));
        let parents: Vec<_> =
            parents.get(id).into_iter().flatten().filter(|_| !scene.is_exempt()).collect();
        draft.serve(&parents, |_, _| false);
        draft.schedule(None);
        // As it is once the evictions that are due have run their course.
        let begun = draft.binding.spec.graceful_eviction_tasks.len();
        draft.evict(|| scene.now);
        let tasks = &mut draft.binding.spec.graceful_eviction_tasks;
        let new = tasks.split_off(begun.min(tasks.len()));
        tasks.extend(new.into_iter().filter(|task| task.suppress_deletion == Some(true)));
        Some(visit(&mut draft, plural))
    }

    fn foresee(&self, draft: &Draft<'_>, plural: &str, forecast: &mut Forecast) {
        let (id, works) = (draft.scene.id, draft.scene.works);
        let held = |cluster: &str| {
            let work = works.get(cluster).filter(|work| !work.is_terminating)?;
            let mut spec = self.specs.get(&Key::new(cluster, &id.work_name())).cloned()?;
            // It only reads now, and still owns what it wrote.
            if work.note.is_suspended {
                Arc::make_mut(&mut spec).manifest_configs.clear();
            }
            Some(spec)
        };
        let copies = if draft.is_needed() { copies::of(draft) } else { Vec::new() };
        let mut notes = BTreeSet::from_iter(
            draft
                .refusal
                .iter()
                .map(|refusal| format!("{id} is not scheduled anew: {}.", refusal.message)),
        );
        if draft.claim.is_some_and(|claim| claim.is_dormant) {
            notes.insert(format!("{id} has a lazy policy, whose changes wait for its next edit."));
        }
        notes.extend(draft.held_eviction.iter().map(|why| format!("{id} is to be evicted. {why}")));
        let (members, now) = (draft.scene.members, draft.scene.now);
        for (time, task) in
            failover::foreseen(&draft.binding.spec, members, &draft.memory.unhealthy(), now)
        {
            notes.extend((time > now).then(|| {
                format!("{id} is evicted from {} at {time:.0}. {}", task.from_cluster, task.message)
            }));
        }
        for copy in &copies {
            let rendered = match copy.wish {
                Wish::Write => render::object(draft, copy)
                    .and_then(|(object, _)| render::work(draft, plural, &object)),
                Wish::Suspend => Err("Delivery is suspended.".into()),
                Wish::Keep(why) => Err(why.into()),
            };
            let before = held(&copy.cluster);
            if before.is_none() && rendered.is_ok() && !id.namespace.is_empty() {
                notes.insert(format!(
                    "Namespace {} is created where it is missing, and is never removed.",
                    id.namespace
                ));
            }
            let after = rendered.map(Arc::new).map_err(|why| {
                notes.insert(format!("{id} stays as it is on {}: {why}", copy.cluster))
            });
            forecast.shifts.push(Shift {
                cluster: copy.cluster.clone(),
                after: after.ok().or(before.clone()),
                before,
            });
        }
        let kept: BTreeSet<_> = copies.iter().map(|copy| &copy.cluster).collect();
        for cluster in works.keys().filter(|cluster| !kept.contains(cluster)) {
            let mut before = held(cluster);
            // The hub orphans a work before it deletes it, if the policy now asks for that.
            if let Some(spec) =
                before.as_mut().filter(|_| draft.binding.spec.preserve_resources_on_deletion)
            {
                Arc::make_mut(spec).delete_option =
                    render::options(draft, plural, None).delete_option;
            }
            forecast.shifts.push(Shift { cluster: cluster.clone(), before, after: None });
        }
        forecast.notes.extend(notes);
    }
}
