//! What other works want of an object that one work is about to delete.

use std::sync::Arc;

use serde_json::Value;
use towline_api::{
    ConditionStatus,
    application::CONTENT_UNAVAILABLE,
    work::{ManifestWork, ResourceIdentifier, UpdateStrategyType},
    work_status::APPLIED,
};
use towline_application::object::Lifecycle;
use towline_control::Key;

use crate::{
    application::are_of_one_rollout, applied_work, context::Context, object::owner::Owner, target,
    work_id::WorkId,
};

pub(super) enum Claim {
    None,
    /// Another work lists it, and has yet to try to take it.
    Pending,
    /// Another work lists it and could not take it. That work becomes its owner, unless it would
    /// never delete the object itself.
    HandOver {
        new_owner: Option<Owner>,
    },
}

pub(super) async fn find(
    context: &Context,
    from: &WorkId,
    object: &ResourceIdentifier,
    live: &Value,
) -> Claim {
    let kind = live["kind"].as_str().unwrap_or_default();
    if context
        .works_by_object
        .unread_applications()
        .iter()
        .any(|id| may_yet_claim(context, from, id))
    {
        return Claim::Pending;
    }
    let mut claim = Claim::None;
    for id in context.works_by_object.find(kind, &Key::of_json(live)) {
        let Some(work) = context.works.get(&context.work_key(&id)) else { continue };
        if id == *from || work.metadata.deletion_timestamp.is_some() {
            continue;
        }
        let options = target::options(&work.spec, object);
        let only_reads = options.strategy.type_ == UpdateStrategyType::ReadOnly;
        // A change of hub deletes nothing that the new hub lists in any way.
        if only_reads && context.is_from_current_hub(from) {
            continue;
        }
        // To list someone else's object must not be a way to keep it, or to own it.
        if let Some(executor) = &work.spec.executor {
            match context.executor_rights.may_write(executor, object).await {
                Ok(true) => {}
                Ok(false) if only_reads => {}
                Ok(false) => continue,
                Err(_) => return Claim::Pending,
            }
        }
        let conditions = work.conditions();
        if !has_tried(&work) {
            return Claim::Pending;
        }
        let Some(record) = context.applied_works.get(&id) else { continue };
        if !context.applied_works.has_entry(&record, object) {
            continue;
        }
        // That work is about to put its marks back.
        if !only_reads && conditions.is_true(APPLIED) {
            return Claim::Pending;
        }
        let would_delete =
            !only_reads && !options.orphan && !Lifecycle::of(live).is_ok_and(|it| it.is_kept);
        claim = Claim::HandOver { new_owner: would_delete.then(|| applied_work::owner(&record)) };
    }
    claim
}

fn has_tried(work: &ManifestWork) -> bool {
    work.conditions().get(APPLIED).is_some_and(|applied| {
        applied.observed_generation == work.metadata.generation
            && applied.status != ConditionStatus::Unknown
    })
}

/// Whether an application that has not been read holds up a deletion. One that has failed must not
/// hold up other people's, but it does hold up the earlier works of its own rollout.
fn may_yet_claim(context: &Context, from: &WorkId, application: &WorkId) -> bool {
    let Some(work) = context.works.get(&context.work_key(application)) else { return false };
    if application == from || work.metadata.deletion_timestamp.is_some() {
        return false;
    }
    let has_failed = work.conditions().get(APPLIED).is_some_and(|applied| {
        applied.reason == CONTENT_UNAVAILABLE
            && applied.observed_generation == work.metadata.generation
    });
    let is_sibling = |other: Arc<ManifestWork>| are_of_one_rollout(&work, &other);
    !has_failed || context.works.get(&context.work_key(from)).is_some_and(is_sibling)
}
