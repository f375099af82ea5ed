//! Asks each cluster what the bindings that may use it need to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;
use towline_api::{
    Freeform,
    binding::BindingSpec,
    interpreter::TypeName,
    propagation::Placement,
    query::{MAX_QUESTIONS, QuerySpec, SCHEDULING_QUERY},
};
use towline_control::{Controller, Next, ObjectRef, Outcome, Watches};
use towline_schedule::propagation::Member;

use crate::propagation::{
    caches::Caches,
    questions::{self, Questions},
};

const ALL: &str = "all clusters";
/// Each reconcile reads every binding, so a burst of changes shares one.
const PAUSE_PER_BINDING: Duration = Duration::from_micros(200);

pub(in crate::propagation) struct SchedulingQueryController<'a>(
    pub(in crate::propagation) &'a Caches,
);

impl Controller for SchedulingQueryController<'_> {
    type Key = &'static str;
    const NAME: &'static str = "scheduling queries";
    const WORKERS: usize = 1;

    fn watches(&self) -> Watches<Self::Key> {
        let mut watches = Watches::new().at_start(ALL);
        for cache in self.0.bindings.both() {
            watches = watches.on_change(cache, |queue, _, old, new| {
                let [old, new] = [old, new].map(|binding| binding.map(|it| &it.spec));
                if old != new && old.and_then(asking) != new.and_then(asking) {
                    queue.add(ALL);
                }
            });
        }
        watches
            .on_change(&self.0.clusters, |queue, _, old, new| {
                let [old, new] = [old, new].map(|it| it.map(|it| Member::of(it).without_room()));
                if old != new {
                    queue.add(ALL);
                }
            })
            .on_change(self.0.queries.cache(), |queue, key, old, new| {
                if key.name == SCHEDULING_QUERY && old.map(|it| &it.spec) != new.map(|it| &it.spec)
                {
                    queue.add(ALL);
                }
            })
    }

    async fn reconcile(&self, _: &Self::Key) -> Outcome {
        let mut needs = Needs::default();
        self.0.bindings.each(|_, binding| needs.add(&binding.spec));
        let members = self.0.members.all();
        let wanted = members.iter().filter_map(|it| Some((it.name.clone(), needs.of(it)?)));
        self.0.queries.sync(SCHEDULING_QUERY, &wanted.collect(), &members).await?;
        Ok(Next::Idle)
    }

    fn object(&self, _: &Self::Key) -> Option<ObjectRef> {
        None
    }

    fn pause_after(&self, _: &Self::Key) -> Duration {
        let mut count = 0;
        self.0.bindings.each(|_, _| count += 1);
        PAUSE_PER_BINDING * count
    }
}

fn asking(spec: &BindingSpec) -> Option<(Questions, &Placement)> {
    Some(Questions::of(spec)).filter(|it| !it.is_empty()).zip(spec.placement.as_ref())
}

/// By the JSON of a placement's affinities, which most bindings share.
#[derive(Default)]
struct Needs(BTreeMap<String, (Placement, Asked)>);

#[derive(Default)]
struct Asked {
    kinds: BTreeSet<TypeName>,
    requirements: BTreeMap<String, Freeform>,
}

impl Needs {
    fn add(&mut self, spec: &BindingSpec) {
        let Some((questions, placement)) = asking(spec) else { return };
        let affinities =
            json!([placement.cluster_affinity, placement.cluster_affinities]).to_string();
        let (_, asked) =
            self.0.entry(affinities).or_insert_with(|| (placement.clone(), Asked::default()));
        asked.kinds.extend(questions.kind);
        asked.requirements.extend(questions.room);
    }

    /// Returns `None` for a cluster that is asked nothing.
    fn of(&self, member: &Member) -> Option<QuerySpec> {
        let mut all = Asked::default();
        for (_, asked) in
            self.0.values().filter(|(placement, _)| questions::is_asked(placement, member))
        {
            all.kinds.extend(asked.kinds.iter().cloned());
            all.requirements.extend(asked.requirements.clone());
        }
        let mut spec = QuerySpec::default();
        spec.kinds = all.kinds.into_iter().take(MAX_QUESTIONS).collect();
        spec.requirements = all.requirements.into_iter().take(MAX_QUESTIONS).collect();
        Some(spec).filter(|spec| *spec != QuerySpec::default())
    }
}
