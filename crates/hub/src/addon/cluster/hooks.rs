//! Runs a template's pre-delete hooks.

use kube::ResourceExt;
use towline_api::addon::HOOK_FAILED;
use towline_control::{Key, Next, events::Event};

use super::{
    plan::{self, HOOK_FINALIZERS, HookStep},
    reconcile::Reconcile,
    status,
    works::{WorkError, Works},
};
use crate::addon::{caches::Caches, work};

/// Says whether the add-on may go.
pub(super) async fn run(caches: &Caches<'_>, this: &mut Reconcile<'_>, works: &Works<'_>) -> bool {
    if !this.addon.finalizers().iter().any(|it| HOOK_FINALIZERS.contains(&it.as_str())) {
        return true;
    }
    let key = Key::new(&this.key.namespace, &work::hook_name(&this.key.name));
    let hook = caches.works.cache.get(&key);
    let is_installed =
        caches.deployed_works(&this.addon).iter().any(|(_, work)| !work.meta.is_terminating);
    let starting = || HookStep::Wait("Its hooks are starting.".into());
    let step = plan::hook_step(&this.addon, this.cluster.as_deref(), is_installed, hook.as_deref());
    let deadline =
        this.cluster.as_deref().and_then(|cluster| plan::hook_deadline(&this.addon, cluster));
    let step = match (step, hook) {
        (HookStep::DeleteStale, Some(stale)) => {
            this.failures.extend(caches.writer.delete(&key, &stale.meta).await.err());
            starting()
        }
        (HookStep::Start, _) => match works.start_hooks().await {
            Ok(true) => starting(),
            Ok(false) => HookStep::Skip,
            Err(error) => {
                let step = HookStep::Failed(error.to_string());
                if let WorkError::Request(failure) = error {
                    this.failures.push(failure);
                }
                step
            }
        },
        (HookStep::Wait(why), _) if deadline.is_some_and(|end| end <= this.now) => {
            HookStep::Failed(format!("It has taken over an hour. {why}"))
        }
        (step, _) => step,
    };
    this.next = Next::at(deadline.filter(|end| this.now < *end));
    note(caches, this, step)
}

fn note(caches: &Caches<'_>, this: &mut Reconcile<'_>, step: HookStep) -> bool {
    let conditions = &mut this.status.conditions;
    let HookStep::Failed(why) = step else {
        conditions.retain(|condition| condition.type_ != HOOK_FAILED);
        match &step {
            HookStep::Wait(why) => conditions.set(status::hooks_pending(why), this.now),
            HookStep::Done => conditions.set(status::hooks_completed(), this.now),
            _ => {}
        }
        return matches!(step, HookStep::Skip | HookStep::Done);
    };
    let end = plan::end_of_grace(&this.addon, this.now);
    let message = format!(
        "A pre-delete hook has failed. The add-on is removed anyway at {end:.0}, or now with `addon disable --skip-hooks`. {why}"
    );
    conditions.set(status::hooks_pending(&why), this.now);
    conditions.flag(HOOK_FAILED, "HookFailed", Some(message), this.now);
    if this.now < end {
        this.next = Next::at(Some(end));
        return false;
    }
    let note =
        format!("Add-on {} is removed though a pre-delete hook failed: {why}", this.key.name);
    let cluster = caches.fleet.clusters().object_ref(&Key::global(&this.key.namespace));
    Event::warning("AddOnHookFailed", note).record_on(&cluster);
    true
}
