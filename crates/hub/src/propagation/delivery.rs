//! The writes that follow from a binding: its works, and the two statuses.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use towline_api::{
    binding::ResourceBinding,
    json_limits::stored_size,
    work::{ManifestWorkSpec, UpdateStrategy, UpdateStrategyType},
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Step, json};
use towline_schedule::propagation::find;

use super::{
    Propagator,
    copies::{self, Copy, Wish},
    draft::Draft,
    id::TemplateId,
    render,
    status::{self, Troubles},
    templates::{Template, Watched},
    works::{Note, Work},
};
use crate::work::ownership::WriteError;

const CONCURRENT_WRITES: usize = 32;

impl Propagator<'_> {
    pub(super) async fn delete_works(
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

    /// One cluster's failure holds up no other's work.
    pub(super) async fn carry_out(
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
                match write_status(watched, draft, &status)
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
        let as_patch = |spec: ManifestWorkSpec| {
            spec.try_as_patch().map_err(|error| Unwritten::Invalid(error.to_string()))
        };
        let (note, spec) = match (copy.wish, held) {
            (Wish::Write, _)
                if !is_as_noted(false)
                    || held.is_some_and(|work| work.note.input != copy.input) =>
            {
                self.check_readable(&copy.overrides).map_err(Unwritten::Invalid)?;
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
                    as_patch(spec)?,
                )
            }
            (Wish::Suspend, Some(work)) if !is_as_noted(true) => {
                let strategy =
                    UpdateStrategy { type_: UpdateStrategyType::ReadOnly, server_side_apply: None };
                let mut options = as_patch(render::options(draft, plural, Some(strategy)))?;
                json::map_at(&mut options, &[]).remove("workload");
                (Note { is_suspended: true, ..work.note.clone() }, options)
            }
            _ => return Ok(()),
        };
        let key = Key::new(&copy.cluster, &id.work_name());
        let size = stored_size(&spec);
        match self.works.write(&key, held, note, spec).await {
            Err(WriteError::TooLarge) => Err(Unwritten::Invalid(format!(
                "The work for {id} takes {size} bytes, which is over the limit of the hub's API server."
            ))),
            written => {
                written.step(format_args!("write ManifestWork {key}")).map_err(Unwritten::Refused)
            }
        }
    }
}

async fn write_status(
    watched: &Watched,
    draft: &Draft<'_>,
    status: &Value,
) -> Result<Value, RequestError> {
    let write = async |status: &Value| {
        let version = &draft.scene.template["metadata"]["resourceVersion"];
        let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
        watched.cache.objects().merge_subresource(&draft.scene.id.key(), "status", &patch).await
    };
    let written = write(status).await;
    let is_invalid = written.as_ref().is_err_and(|error| error.code() == Some(422));
    match towline_kinds::status::for_older_server(status).filter(|_| is_invalid) {
        Some(older) => write(&older).await.or(written),
        None => written,
    }
}

enum Unwritten {
    /// Only an edit helps.
    Invalid(String),
    Refused(Failure),
}
