//! One pass over one template: the reads and writes around the decisions.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::timeout;
use towline_api::{
    binding::ResourceBinding,
    work::{UpdateStrategy, UpdateStrategyType},
};
use towline_control::{Failure, Key, Next, Step, json, lock};
use towline_schedule::propagation::find;

use super::{
    Propagator, SURVEY, WHILE_UNSURE,
    copies::{self, Copy, Wish},
    draft::Draft,
    id::TemplateId,
    marks::{self, FINALIZER},
    render,
    scene::Scene,
    status::{self, Troubles},
    templates::{Standing, Template, Watched},
    works::{Note, Work},
};

const CONCURRENT_WRITES: usize = 32;
/// Every work's report brings a pass over all of them, so a pass rests this long for each.
const REST_PER_WORK: Duration = Duration::from_micros(250);

fn borrowed<T>(all: &[Arc<T>]) -> Vec<&T> {
    all.iter().map(|one| &**one).collect()
}

impl Propagator<'_> {
    pub(super) async fn reconcile(&self, id: &TemplateId) -> Result<Next, Failure> {
        let binding = self
            .by_template
            .iter()
            .flat_map(|index| index.of(id))
            .map(|(_, binding)| binding)
            .next();
        let watched = match self.templates.standing(&id.kind) {
            _ if !self.is_live() => return Ok(Next::After(WHILE_UNSURE)),
            Some(Standing::Watched(watched))
                if timeout(WHILE_UNSURE, watched.cache.is_current()).await == Ok(true) =>
            {
                watched
            }
            _ if binding.is_none()
                && !matches!(self.templates.standing(&id.kind), Some(Standing::Watched(_))) =>
            {
                return Ok(Next::Idle);
            }
            // Its CRD has gone with its objects, or is away for a moment. The garbage collector knows which.
            Some(Standing::NotServed)
                if let Some(binding) = binding.as_ref().filter(|binding| is_going(binding)) =>
            {
                return self.withdraw(id, binding).await;
            }
            _ => {
                self.surveys.add(SURVEY);
                return Ok(Next::After(WHILE_UNSURE));
            }
        };
        // Waiting for the watch may have let the binding change.
        let binding =
            binding.and_then(|binding| self.bindings.of(&id.key()).get(&Key::of(&*binding)));
        let template = watched.cache.get(&id.key());
        let object = template.as_ref().map(|template| watched.object(template)).unwrap_or_default();
        let is_owner = |binding: &ResourceBinding| {
            binding
                .owner_references()
                .iter()
                .any(|owner| owner.uid == json::metadata(&object, "uid"))
        };
        match (template, binding) {
            (None, _) if !watched.cache.is_absent(&id.key()) => Ok(Next::Idle),
            // With no owner it has been orphaned or restored, and stays or is adopted.
            (_, Some(binding))
                if !is_owner(&binding)
                    && !binding.owner_references().is_empty()
                    && !is_going(&binding) =>
            {
                let live =
                    watched.cache.objects().get(&id.key()).await.step("read the template")?;
                let is_still_there = live.is_some_and(|live| {
                    binding
                        .owner_references()
                        .iter()
                        .any(|owner| owner.uid == json::metadata(&live, "uid"))
                });
                if is_still_there {
                    Ok(Next::After(WHILE_UNSURE))
                } else {
                    self.delete_binding(&binding).await
                }
            }
            (Some(template), binding)
                if !json::is_terminating(&object)
                    && binding
                        .as_ref()
                        .is_none_or(|binding| is_owner(binding) || !is_going(binding)) =>
            {
                self.propagate(id, &watched, &template, &object, binding).await
            }
            (_, Some(binding)) if is_going(&binding) => self.withdraw(id, &binding).await,
            _ => Ok(Next::Idle),
        }
    }

    /// Names its version too, since the garbage collector may just have orphaned it.
    async fn delete_binding(&self, binding: &ResourceBinding) -> Result<Next, Failure> {
        let (key, preconditions) = (
            Key::of(binding),
            json!({ "uid": binding.uid(), "resourceVersion": binding.resource_version() }),
        );
        self.bindings
            .of(&key)
            .objects()
            .delete(&key, preconditions)
            .await
            .step(format_args!("delete binding {key}"))
            .map(|_| Next::Idle)
    }

    /// For a binding that is being deleted.
    async fn withdraw(
        &self,
        id: &TemplateId,
        binding: &Arc<ResourceBinding>,
    ) -> Result<Next, Failure> {
        self.delete_works(id, binding, |_| true).await?;
        self.release(id, binding).await
    }

    async fn release(
        &self,
        id: &TemplateId,
        binding: &Arc<ResourceBinding>,
    ) -> Result<Next, Failure> {
        lock(&self.turns).given.remove(id);
        self.bindings
            .of(&id.key())
            .set_finalizer(binding, FINALIZER, false)
            .await
            .step("release its binding")
            .map(|_| Next::Idle)
    }

    async fn delete_works(
        &self,
        id: &TemplateId,
        binding: &ResourceBinding,
        is_unwanted: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        let (name, members) = (id.work_name(), self.members.all());
        let mut works = self.works.named(name.clone());
        // The removal of a cluster decides what becomes of its works, and may be orphaning them.
        works.retain(|cluster, work| {
            is_unwanted(cluster)
                && !work.is_terminating
                && find(&members, cluster).is_none_or(|member| !member.is_leaving)
        });
        let delete = async |(cluster, work): (&String, &Arc<Work>)| {
            let key = Key::new(cluster, &name);
            self.works
                .delete(&key, work, binding.spec.preserve_resources_on_deletion)
                .await
                .step(format_args!("delete ManifestWork {key}"))
        };
        stream::iter(&works)
            .map(delete)
            .buffered(CONCURRENT_WRITES)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect()
    }

    async fn propagate(
        &self,
        id: &TemplateId,
        watched: &Watched,
        template: &Template,
        object: &Value,
        binding: Option<Arc<ResourceBinding>>,
    ) -> Result<Next, Failure> {
        let (policies, overrides) =
            (self.policies.reaching(&id.namespace), self.overrides.reaching(&id.namespace));
        let (members, works, now) =
            (self.members.all(), self.works.named(id.work_name()), Timestamp::now());
        let scene = Scene {
            template: object,
            contents: marks::contents(object),
            binding: binding.as_deref(),
            policies: borrowed(&policies),
            overrides: borrowed(&overrides),
            members: &members,
            works: &works,
            id,
            now,
        };
        let claim = scene.claim();
        if let Some(patch) = scene.marking(claim) {
            // The next pass goes on from the marked template.
            watched.cache.absorb(
                watched
                    .cache
                    .objects()
                    .merge(&id.key(), &patch)
                    .await
                    .step("mark it with its policy")?,
            );
            return Ok(Next::After(Duration::ZERO));
        }
        let parents: Vec<_> = self
            .by_dependency
            .of(id)
            .into_iter()
            .map(|(_, parent)| parent)
            .filter(|_| !scene.is_exempt())
            .collect();
        let bindings = self.bindings.of(&id.key());
        match &binding {
            None if claim.is_none() && parents.is_empty() => return Ok(Next::Idle),
            // It is made again, and finds its works.
            Some(binding) if is_going(binding) && (claim.is_some() || !parents.is_empty()) => {
                return self.release(id, binding).await;
            }
            Some(binding) if is_going(binding) => return self.withdraw(id, binding).await,
            _ => {}
        }
        let mut draft = Draft::new(&scene, claim, &id.binding_key(|key| bindings.is_absent(key)));
        draft.serve(&borrowed(&parents), |parent, works| {
            bindings.is_absent(parent)
                && self.works.named(works.into()).values().any(|work| !work.is_terminating)
        });
        if !draft.is_needed() {
            return match &binding {
                Some(binding) => self.delete_binding(binding).await,
                None => Ok(Next::Idle),
            };
        }
        draft.schedule(self.members.reports_due(now));
        draft.observe(&copies::of(&draft));
        draft.evict(|| lock(&self.turns).of(id, now));
        if draft.held_eviction.is_none() {
            lock(&self.turns).given.remove(id);
        }
        draft.finish();
        let stored = self.write_binding(&draft).await?;
        let outcome = self.carry_out(&draft, watched, template, &stored).await;
        tokio::time::sleep(REST_PER_WORK * works.len().try_into().unwrap_or(0)).await;
        outcome.map(|()| {
            draft.wake.map_or(Next::Idle, |time| {
                Next::After(time.duration_since(Timestamp::now()).try_into().unwrap_or_default())
            })
        })
    }

    async fn write_binding(&self, draft: &Draft<'_>) -> Result<Arc<ResourceBinding>, Failure> {
        let key = Key::of(&draft.binding);
        let (cache, outline) = (
            self.bindings.of(&key),
            |binding: &ResourceBinding| json!({ "metadata": binding.metadata, "spec": binding.spec }),
        );
        let written = match draft.scene.binding {
            Some(old)
                if (&old.metadata, &old.spec) == (&draft.binding.metadata, &draft.binding.spec) =>
            {
                Ok(Arc::new(old.clone()))
            }
            Some(old) => {
                cache.patch(old, json::merge_patch(&outline(old), &outline(&draft.binding))).await
            }
            None => {
                let mut object = outline(&draft.binding);
                object["apiVersion"] = ResourceBinding::api_version(&()).into();
                object["kind"] = if key.namespace.is_empty() {
                    "ClusterResourceBinding"
                } else {
                    "ResourceBinding"
                }
                .into();
                cache.create(&object).await
            }
        };
        written.step(format_args!("write binding {key}"))
    }

    /// One cluster's failure holds up no other's work.
    async fn carry_out(
        &self,
        draft: &Draft<'_>,
        watched: &Watched,
        template: &Template,
        stored: &Arc<ResourceBinding>,
    ) -> Result<(), Failure> {
        let (id, copies) = (draft.scene.id, copies::of(draft));
        let write = async |copy: &Copy<'_>| {
            (copy.cluster.clone(), self.write_work(draft, &watched.served.plural, copy).await)
        };
        let outcomes: BTreeMap<_, _> =
            stream::iter(&copies).map(write).buffered(CONCURRENT_WRITES).collect().await;
        let (mut troubles, mut outcome) = (Troubles::default(), Ok(()));
        for (cluster, unwritten) in outcomes
            .iter()
            .filter_map(|(cluster, written)| Some((cluster, written.as_ref().err()?)))
        {
            match unwritten {
                Unwritten::Refused(failure) if failure.cause.is_conflict() => {
                    return Err(failure.clone());
                }
                Unwritten::Refused(failure) => {
                    troubles.by_cluster.insert(cluster.clone(), format!("The hub {failure}"));
                    outcome = Err(failure.clone());
                }
                Unwritten::Invalid(problem) => {
                    _ = troubles.by_cluster.insert(cluster.clone(), problem.clone())
                }
            }
        }
        // An old copy stays while its successor cannot be sent.
        if copies
            .iter()
            .all(|copy| copy.work.is_some() || !troubles.by_cluster.contains_key(&copy.cluster))
        {
            outcome = outcome.and(
                self.delete_works(id, stored, |cluster| !outcomes.contains_key(cluster)).await,
            );
        }
        match (status::of_template(draft, &copies), &template.status_writer) {
            (Some(_), Some(writer)) => {
                troubles.with_status = Some(format!(
                    "{writer} on the hub's own cluster writes the template's status, so the hub doesn't."
                ))
            }
            (Some(status @ Value::Object(_)), None) => {
                let patch = json!({ "metadata": { "resourceVersion": draft.scene.template["metadata"]["resourceVersion"] }, "status": status });
                match watched
                    .cache
                    .objects()
                    .merge_subresource(&id.key(), "status", &patch)
                    .await
                    .step("write the template's status")
                {
                    Ok(written) => drop(watched.cache.absorb(written)),
                    Err(failure) => {
                        troubles.with_status =
                            (!failure.cause.is_conflict()).then(|| format!("The hub {failure}"));
                        outcome = outcome.and(Err(failure));
                    }
                }
            }
            _ => {}
        }
        let status = status::of_binding(draft, stored.metadata.generation, &copies, &troubles);
        self.bindings
            .of(&id.key())
            .patch_status(stored, stored.status.as_ref(), &status)
            .await
            .step("update its binding's status")
            .and(outcome)
    }

    async fn write_work(
        &self,
        draft: &Draft<'_>,
        plural: &str,
        copy: &Copy<'_>,
    ) -> Result<(), Unwritten> {
        let (id, held) = (draft.scene.id, copy.work);
        let is_as_noted = |is_suspended| {
            held.is_some_and(|work| work.note.is_suspended == is_suspended && !work.is_edited())
        };
        let (note, spec, size) = match (copy.wish, held) {
            (Wish::Write, _)
                if !is_as_noted(false)
                    || held.is_some_and(|work| work.note.input != copy.input) =>
            {
                let spec = render::object(draft, copy)
                    .and_then(|(object, _)| render::work(draft, plural, &object))
                    .map_err(Unwritten::Invalid)?;
                let replicas =
                    copy.replicas.map_or(0, |count| count.try_into().unwrap_or(i32::MAX));
                (
                    Note {
                        template: Some(id.clone()),
                        input: copy.input.clone(),
                        replicas,
                        ..Note::default()
                    },
                    spec.as_patch(),
                    render::stored_size(&spec),
                )
            }
            (Wish::Suspend, Some(work)) if !is_as_noted(true) => {
                let strategy =
                    UpdateStrategy { type_: UpdateStrategyType::ReadOnly, server_side_apply: None };
                let mut options = render::options(draft, plural, Some(strategy)).as_patch();
                json::map_at(&mut options, &[]).remove("workload");
                (Note { is_suspended: true, ..work.note.clone() }, options, 0)
            }
            _ => return Ok(()),
        };
        let key = Key::new(&copy.cluster, &id.work_name());
        match self.works.write(&key, held, note, spec).await {
            Err(error) if error.is_too_large() => Err(Unwritten::Invalid(format!(
                "The work for {id} takes {size} bytes, which is over the limit of the hub's API server."
            ))),
            written => {
                written.step(format_args!("write ManifestWork {key}")).map_err(Unwritten::Refused)
            }
        }
    }
}

enum Unwritten {
    /// Only an edit helps.
    Invalid(String),
    Refused(Failure),
}

fn is_going(binding: &ResourceBinding) -> bool {
    binding.metadata.deletion_timestamp.is_some()
}
