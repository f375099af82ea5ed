//! One pass over one template: the reads and writes around the decisions.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::timeout;
use towline_api::binding::ResourceBinding;
use towline_control::{Failure, Key, Next, Step, json, lock};

use super::{
    Propagator, SURVEY, WHILE_UNSURE, copies,
    draft::Draft,
    id::TemplateId,
    images,
    marks::{self, FINALIZER},
    scene::Scene,
    templates::{Standing, Template, Watched},
};

/// Every work's report brings a pass over all of them, so a pass rests this long for each.
const REST_PER_WORK: Duration = Duration::from_micros(250);

const WHILE_UNREADABLE: Duration = Duration::from_secs(10);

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

    /// Lets a binding go that is still wanted, so that it is made again and finds its works. If the
    /// template or its namespace is going too, the binding stays to withdraw them.
    async fn replace(
        &self,
        id: &TemplateId,
        watched: &Watched,
        binding: &Arc<ResourceBinding>,
    ) -> Result<Next, Failure> {
        let template = watched.cache.objects().get(&id.key()).await.step("read the template")?;
        let successor =
            typed(json!({ "metadata": Key::of(&**binding).metadata(), "spec": binding.spec }));
        match self.bindings.of(&id.key()).objects().rehearse_create(&successor).await {
            Err(error) if error.code() == Some(403) => Ok(Next::After(WHILE_UNSURE)),
            Err(error) if !error.is_conflict() => Err(error).step("make its binding again"),
            _ if template.is_none_or(|live| json::is_terminating(&live)) => {
                Ok(Next::After(WHILE_UNSURE))
            }
            _ => self.release(id, binding).await,
        }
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
        // Otherwise another policy would take the template, as if this one had been deleted.
        if scene.holder().is_some_and(|policy| self.policies.is_unreadable(&policy)) {
            return Ok(Next::After(WHILE_UNREADABLE));
        }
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
            Some(binding) if is_going(binding) && (claim.is_some() || !parents.is_empty()) => {
                return self.replace(id, watched, binding).await;
            }
            Some(binding) if is_going(binding) => return self.withdraw(id, binding).await,
            _ => {}
        }
        let mut draft = Draft::new(&scene, claim, &id.binding_key(|key| bindings.is_absent(key)));
        draft.serve(&borrowed(&parents), |parent, works| {
            bindings.get(parent).is_none()
                && self.works.named(works.into()).values().any(|work| !work.is_terminating)
        });
        if !draft.is_needed() {
            return match &binding {
                Some(binding) => self.delete_binding(binding).await,
                None => Ok(Next::Idle),
            };
        }
        draft.schedule(self.members.reports_due(now));
        let copies = copies::of(&draft);
        draft.observe(&copies);
        draft.evict(|| lock(&self.turns).of(id, now));
        if draft.held_eviction.is_none() {
            lock(&self.turns).given.remove(id);
        }
        draft.memory.images_left_out = images::left_out(&draft, &copies);
        draft.finish(
            copies.iter().any(|copy| copy.work.is_some_and(|work| work.note.input != copy.input)),
        );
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
            None => cache.create(&typed(outline(&draft.binding))).await,
        };
        written.step(format_args!("write binding {key}"))
    }
}

fn typed(mut binding: Value) -> Value {
    let scope = if json::metadata(&binding, "namespace").is_empty() { "Cluster" } else { "" };
    (binding["apiVersion"], binding["kind"]) =
        (ResourceBinding::api_version(&()).into(), format!("{scope}ResourceBinding").into());
    binding
}

fn is_going(binding: &ResourceBinding) -> bool {
    binding.metadata.deletion_timestamp.is_some()
}
