//! Sends the hub's own objects to clusters, as Karmada's policies say. One pass takes one template
//! all the way; the decisions are `towline-schedule`'s.
//!
//! ```text
//! template + policy ─► scene ─► draft, scheduling, moves ─► binding
//!                                   └► copies ─► render ─► works ─► status
//! ```

pub(crate) mod admission;
mod copies;
mod delivery;
mod draft;
pub(crate) mod explain;
mod id;
mod identities;
mod images;
mod listed;
mod marks;
mod members;
mod moves;
mod namespaces;
mod pass;
mod policies;
pub(crate) mod preview;
mod render;
mod scene;
mod scheduling;
pub(crate) mod scoped;
mod status;
mod templates;
mod triggers;
mod works;

use std::{collections::HashMap, convert::Infallible, sync::Mutex, time::Duration};

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    binding::ResourceBinding, overrides::OverridePolicy, propagation::PropagationPolicy,
};
use towline_control::{Indexed, Queue};
use towline_schedule::propagation::overrides;

pub(crate) use self::works::LABEL as PROPAGATED_WORK_LABEL;
use self::{id::TemplateId, members::Members, scoped::Scoped, templates::Templates, works::Works};
use crate::fleet::Fleet;

const WORKERS: usize = 16;
const WHILE_UNSURE: Duration = Duration::from_secs(1);
const BETWEEN_EVICTIONS: SignedDuration = SignedDuration::from_secs(2);
/// The only key of its queue.
const SURVEY: &str = "policies";

struct Propagator<'a> {
    fleet: &'a Fleet,
    queue: Queue<TemplateId>,
    surveys: Queue<&'static str>,
    templates: Templates,
    policies: Scoped<PropagationPolicy>,
    overrides: Scoped<OverridePolicy>,
    bindings: Scoped<ResourceBinding>,
    by_template: [Indexed<TemplateId, ResourceBinding>; 2],
    by_dependency: Indexed<TemplateId, ResourceBinding>,
    works: Works,
    members: Members,
    turns: Mutex<Turns>,
}

/// Evictions take turns, over the whole hub.
#[derive(Default)]
struct Turns {
    next: Timestamp,
    given: HashMap<TemplateId, Timestamp>,
}

impl Turns {
    fn of(&mut self, id: &TemplateId, now: Timestamp) -> Timestamp {
        *self.given.entry(id.clone()).or_insert_with(|| {
            let turn = self.next.max(now);
            self.next = turn.saturating_add(BETWEEN_EVICTIONS).unwrap_or(turn);
            turn
        })
    }
}

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    let (client, queue) = (&fleet.client, Queue::default());
    let bindings = Scoped::watch(client);
    let hub = Propagator {
        templates: Templates::new(&queue),
        policies: Scoped::watch(client),
        overrides: Scoped::watch_partial(client),
        by_template: bindings
            .both()
            .map(|cache| Indexed::new(cache.clone(), TemplateId::of_binding)),
        by_dependency: Indexed::under_each(bindings.namespaced.clone(), marks::dependencies),
        works: Works::watch(client),
        surveys: Queue::default(),
        members: Members::default(),
        turns: Mutex::default(),
        fleet,
        queue,
        bindings,
    };
    tokio::join!(
        fleet.clusters().synced(),
        hub.policies.synced(),
        hub.overrides.synced(),
        hub.bindings.synced(),
        hub.works.0.cache.synced()
    );
    hub.listen();
    fleet.note_started();
    tokio::select! {
        never = hub.queue.run("propagation", WORKERS, async |id| hub.reconcile(&id).await) => never,
        never = hub.surveys.run("policies", 1, |_| hub.survey()) => never,
        never = namespaces::run(&hub) => never,
    }
}

impl Propagator<'_> {
    /// A copy must not go out without its override, or with half of it.
    fn check_readable(&self, policies: &[&OverridePolicy]) -> Result<(), String> {
        match self.overrides.first_unreadable(policies) {
            Some((policy, why)) => {
                Err(format!("{} cannot be used: {why}", overrides::title(policy)))
            }
            None => Ok(()),
        }
    }

    /// After an outage the caches return one by one, and old policies would meet new templates.
    fn is_live(&self) -> bool {
        self.policies.is_live()
            && self.overrides.is_live()
            && self.bindings.is_live()
            && self.works.0.cache.live_since().is_some()
            && self.fleet.clusters().live_since().is_some()
    }
}
