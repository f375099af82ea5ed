//! The requests that carry out one template's plan.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::binding::{BindingSpec, BindingStatus, ResourceBinding};
use towline_connect::RequestError;
use towline_control::{Cache, Failure, Key, Step, json};
use towline_schedule::propagation::find;

use super::{
    binding::{BindingPlan, FINALIZER},
    caches::Caches,
    id::TemplateId,
    plan::Plan,
    questions,
    render::{self, RenderError},
    status::Troubles,
    targets::ClusterTarget,
    template_status::TemplateStatus,
    templates::StoredTemplate,
    work::Work,
};
use crate::work::{
    names::PROPAGATED_LABEL,
    writer::{WorkUpdate, WriteError},
};

const CONCURRENT_WRITES: usize = 32;

pub(super) struct Writes<'a> {
    pub(super) caches: &'a Caches,
    pub(super) id: &'a TemplateId,
}

#[derive(Debug, thiserror::Error)]
enum NotSent {
    #[error(transparent)]
    Invalid(#[from] RenderError),
    #[error("The work for {0} takes {1} bytes, which is over the limit of the hub's API server.")]
    TooLarge(TemplateId, usize),
    #[error("The hub {0}")]
    Failed(Failure),
}

impl Writes<'_> {
    /// The room that it takes is reserved first, since other templates are planned during the write.
    pub(super) async fn write_binding_with_room(
        &self,
        plan: &BindingPlan<'_>,
    ) -> Result<Arc<ResourceBinding>, Failure> {
        let reservations = &self.caches.reservations;
        let mut taken = Vec::new();
        if questions::needs_room(&plan.object.spec) {
            for (cluster, gain) in plan.gains() {
                let Some(free) =
                    find(plan.snapshot.members, &cluster).and_then(|it| it.free.as_ref())
                else {
                    continue;
                };
                let amount = plan.per_replica.times(gain);
                reservations.reserve(&cluster, free, &amount);
                taken.push((cluster, amount));
            }
        }
        let written = self.write_binding(plan).await;
        for (cluster, amount) in taken.iter().filter(|_| written.is_err()) {
            reservations.cancel(cluster, amount);
        }
        written
    }

    async fn write_binding(&self, plan: &BindingPlan<'_>) -> Result<Arc<ResourceBinding>, Failure> {
        let new = &plan.object;
        let outline = |it: &ResourceBinding| json!({ "metadata": it.metadata, "spec": it.spec });
        let written = match plan.snapshot.binding {
            Some(old) if old.metadata == new.metadata && old.spec == new.spec => {
                Ok(Arc::new(old.clone()))
            }
            Some(old) => {
                self.bindings().patch(old, json::merge_patch(&outline(old), &outline(new))).await
            }
            None => self.bindings().create(&with_kind(outline(new))).await,
        };
        written.step(format_args!("write binding {}", Key::of(new)))
    }

    pub(super) async fn write_binding_status(
        &self,
        binding: &Arc<ResourceBinding>,
        status: &BindingStatus,
    ) -> Result<Arc<ResourceBinding>, Failure> {
        let written = self.bindings().patch_status(binding, binding.status.as_ref(), status).await;
        written.step("update its binding's status")
    }

    /// It names the version too, since the garbage collector may just have orphaned the binding.
    pub(super) async fn delete_binding(&self, binding: &ResourceBinding) -> Result<(), Failure> {
        let key = Key::of(binding);
        let preconditions =
            json!({ "uid": binding.uid(), "resourceVersion": binding.resource_version() });
        let deleted = self.bindings().objects().delete(&key, preconditions).await;
        deleted.map(drop).step(format_args!("delete binding {key}"))
    }

    pub(super) async fn release_binding(
        &self,
        binding: &Arc<ResourceBinding>,
    ) -> Result<(), Failure> {
        let released = self.bindings().set_finalizer(binding, FINALIZER, false).await;
        released.map(drop).step("release its binding")
    }

    /// The server forbids it in a namespace that is being deleted.
    pub(super) async fn can_create_again(
        &self,
        binding: &ResourceBinding,
    ) -> Result<bool, Failure> {
        let successor = json!({ "metadata": Key::of(binding).metadata(), "spec": binding.spec });
        match self.bindings().objects().dry_run_create(&with_kind(successor)).await {
            Err(error) if error.code() == Some(403) => Ok(false),
            Err(error) if !error.is_conflict() => Err(error).step("make its binding again"),
            _ => Ok(true),
        }
    }

    /// Writes the targets' works, and deletes the others. One cluster's failure holds up no other's
    /// work, and only a conflict is an error.
    pub(super) async fn write_works(
        &self,
        plan: &Plan<'_>,
        plural: &str,
    ) -> Result<Troubles, Failure> {
        let name = self.id.work_name();
        let write = |target| self.write_work(&plan.binding, plural, &name, target);
        let results: Vec<_> =
            stream::iter(&plan.targets).map(write).buffered(CONCURRENT_WRITES).collect().await;
        let mut troubles = Troubles::default();
        let mut lacks_new_copy = false;
        for (target, result) in plan.targets.iter().zip(results) {
            let Err(not_sent) = result else { continue };
            lacks_new_copy |= target.work.is_none();
            troubles.by_cluster.insert(target.cluster.clone(), not_sent.to_string());
            match not_sent {
                NotSent::Failed(failure) if failure.cause.is_conflict() => return Err(failure),
                NotSent::Failed(failure) => troubles.failure = Some(failure),
                NotSent::Invalid(_) | NotSent::TooLarge(..) => {}
            }
        }
        // An old copy stays while its successor cannot be sent.
        if !lacks_new_copy {
            let deleted =
                self.delete_works(&plan.binding.object.spec, |it| !plan.has_target(it)).await;
            troubles.failure = troubles.failure.or(deleted.err());
        }
        Ok(troubles)
    }

    async fn write_work(
        &self,
        plan: &BindingPlan<'_>,
        plural: &str,
        name: &str,
        target: &ClusterTarget,
    ) -> Result<(), NotSent> {
        let Some((note, spec)) = render::update(plan, plural, target)? else { return Ok(()) };
        let key = Key::new(&target.cluster, name);
        let labels = BTreeMap::from([(PROPAGATED_LABEL.into(), "true".into())]);
        let update = WorkUpdate { labels: &labels, note: &note, spec: Some(&spec) };
        let stored = target.work.as_ref().map(|work| &work.meta);
        self.caches.works.write(&key, stored, &update).await.map_err(|error| match error {
            WriteError::TooLarge { spec_bytes } => NotSent::TooLarge(self.id.clone(), spec_bytes),
            error => NotSent::Failed(error.into_failure(&key)),
        })
    }

    pub(super) async fn delete_works(
        &self,
        binding: &BindingSpec,
        is_unwanted: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        let name = self.id.work_name();
        let members = self.caches.members.all();
        let mut works = self.caches.works_named(&name);
        works.retain(|cluster, work| {
            // The removal of a cluster decides what becomes of its works, and may be orphaning them.
            let is_leaving = find(&members, cluster).is_some_and(|member| member.is_leaving);
            is_unwanted(cluster) && !work.meta.is_terminating && !is_leaving
        });
        let delete = async |(cluster, work): (&String, &Arc<Work>)| {
            let key = Key::new(cluster, &name);
            if binding.preserve_resources_on_deletion && !work.orphans {
                self.caches.works.orphan(&key, &work.meta).await?;
            }
            self.caches.works.delete(&key, &work.meta).await
        };
        let results: Vec<_> =
            stream::iter(&works).map(delete).buffered(CONCURRENT_WRITES).collect().await;
        results.into_iter().collect()
    }

    pub(super) async fn write_template_status(
        &self,
        template: &StoredTemplate,
        sum: TemplateStatus,
        troubles: &mut Troubles,
    ) {
        let status = match (sum, &template.status_writer) {
            (TemplateStatus::NotSummed, _) | (TemplateStatus::UpToDate, None) => return,
            (_, Some(writer)) => {
                troubles.with_status = Some(format!(
                    "{writer} on the hub's own cluster writes the template's status, so the hub doesn't."
                ));
                return;
            }
            (TemplateStatus::Failed(failure), None) => {
                troubles.with_status = Some(format!("Its status is not summed, since {failure}."));
                troubles.has_summing_failed = true;
                return;
            }
            (TemplateStatus::Patch(status), None) => status,
        };
        match self
            .patch_template_status(template, &status)
            .await
            .step("write the template's status")
        {
            Ok(written) => _ = template.watched.cache.absorb(written),
            Err(failure) => {
                if !failure.cause.is_conflict() {
                    troubles.with_status = Some(format!("The hub {failure}"));
                }
                troubles.failure.get_or_insert(failure);
            }
        }
    }

    /// An older API server refuses some newer fields, and gets the status without them.
    async fn patch_template_status(
        &self,
        template: &StoredTemplate,
        status: &Value,
    ) -> Result<Value, RequestError> {
        let write = async |status: &Value| {
            let version = &template.object["metadata"]["resourceVersion"];
            let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
            let objects = template.watched.cache.objects();
            if template.watched.served.has_subresource("status") {
                objects.merge_subresource(&self.id.key(), "status", &patch).await
            } else {
                objects.merge(&self.id.key(), &patch).await
            }
        };
        let written = write(status).await;
        let is_invalid = written.as_ref().is_err_and(|error| error.code() == Some(422));
        match towline_kinds::status::for_older_server(status).filter(|_| is_invalid) {
            Some(older) => write(&older).await.or(written),
            None => written,
        }
    }

    fn bindings(&self) -> &Cache<ResourceBinding> {
        self.caches.bindings.of(&self.id.key())
    }
}

/// One type serves both kinds of binding, so the kind follows from the namespace.
fn with_kind(mut binding: Value) -> Value {
    let scope = if json::metadata(&binding, "namespace").is_empty() { "Cluster" } else { "" };
    binding["apiVersion"] = ResourceBinding::api_version(&()).into();
    binding["kind"] = format!("{scope}ResourceBinding").into();
    binding
}
