//! What the scheduler asks of clusters for one binding, and what their answers come to.

use jiff::Timestamp;
use serde_json::json;
use towline_api::{
    Freeform,
    binding::BindingSpec,
    interpreter::TypeName,
    propagation::{Placement, SpreadField},
    query::{MAX_QUESTIONS, QuerySpec, QueryStatus},
    requirements::Requirements,
};
use towline_control::json;
use towline_kinds::Kind;
use towline_schedule::propagation::{Member, Strategy};

use super::surroundings::Asked;

/// A query with the most questions must still be small enough to store.
const MAX_REQUIREMENTS_BYTES: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Questions {
    /// Every cluster serves the kinds in our table, so those are not asked about.
    pub(super) kind: Option<TypeName>,
    /// One replica's requirements and their digest, if the binding goes by free room.
    pub(super) room: Option<(String, Freeform)>,
}

pub(super) enum Answer<T> {
    Known(T),
    /// It is worth waiting for, until this time if one is known.
    Awaited(Option<Timestamp>),
    /// The cluster cannot say, or has taken too long.
    Unknown,
}

/// Whether the clusters' free room decides where it goes.
pub(super) fn needs_room(spec: &BindingSpec) -> bool {
    let Some(placement) = &spec.placement else { return false };
    let is_for_one_cluster = placement.spread_constraints.iter().any(|constraint| {
        constraint.max_groups == 1
            && constraint.spread_by_label.is_empty()
            && constraint.spread_by_field.is_none_or(|field| field == SpreadField::Cluster)
    });
    Strategy::of(placement).needs_room() || (is_for_one_cluster && !spec.components.is_empty())
}

/// Whether the cluster gets the questions of a binding with this placement.
pub(super) fn is_asked(placement: &Placement, member: &Member) -> bool {
    let terms = placement.cluster_affinities.iter();
    let mut tiers = terms.flat_map(|term| [&term.own].into_iter().chain(&term.overflow_affinities));
    let is_in_reach = match &placement.cluster_affinity {
        Some(affinity) => member.matches(affinity),
        None => {
            placement.cluster_affinities.is_empty() || tiers.any(|it| member.matches(&it.affinity))
        }
    };
    is_in_reach && member.answers_queries() && member.is_accepted() && !member.is_leaving
}

impl Questions {
    pub(super) fn of(spec: &BindingSpec) -> Self {
        if spec.placement.is_none() {
            return Self::default();
        }
        let kind = TypeName::new(&spec.resource.api_version, &spec.resource.kind);
        let is_custom = !Kind::find(kind.group_and_version().0, &kind.kind).is_known();
        // Components' pods may be on different nodes, so only the cluster's total says anything.
        let is_estimated = needs_room(spec) && spec.replicas > 0 && spec.components.is_empty();
        let room = is_estimated.then(|| {
            let all = Requirements::stored(spec.replica_requirements.as_ref());
            let mut for_nodes = Requirements::default();
            for_nodes.resource_request = all.resource_request;
            for_nodes.node_claim = all.node_claim;
            (format!("{:.12}", json::digest(&json!(for_nodes))), Freeform::of(&for_nodes))
        });
        let room = room.filter(|(_, it)| json!(it).to_string().len() <= MAX_REQUIREMENTS_BYTES);
        Self { kind: is_custom.then_some(kind), room }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kind.is_none() && self.room.is_none()
    }

    pub(super) fn is_served(&self, asked: &Asked) -> Answer<bool> {
        let Some(kind) = &self.kind else { return Answer::Unknown };
        let read = |status: &QueryStatus| {
            let is_served = status.served_kinds.contains(kind);
            (is_served || status.unserved_kinds.contains(kind)).then_some(is_served)
        };
        answer(asked, read, |spec| (spec.kinds.contains(kind), spec.kinds.len()))
    }

    pub(super) fn room(&self, asked: &Asked) -> Answer<u32> {
        let Some((key, _)) = &self.room else { return Answer::Unknown };
        let read = |status: &QueryStatus| Some(status.room.get(key)?.max(&0).unsigned_abs());
        answer(asked, read, |spec| (spec.requirements.contains_key(key), spec.requirements.len()))
    }
}

/// `find` says whether a query has the question, and how many of its kind it has.
fn answer<T>(
    asked: &Asked,
    read: impl Fn(&QueryStatus) -> Option<T>,
    find: impl Fn(&QuerySpec) -> (bool, usize),
) -> Answer<T> {
    let query = asked.query.as_deref();
    let status = query.and_then(|query| query.status.as_ref());
    if let Some(known) = status.and_then(read) {
        return Answer::Known(known);
    }
    let (has_question, count) = query.map_or((false, 0), |query| find(&query.spec));
    let has_replied =
        status.and_then(|it| it.observed_generation) == query.and_then(|it| it.metadata.generation);
    match asked.answer_due {
        _ if !has_question && asked.can_ask && count < MAX_QUESTIONS => Answer::Awaited(None),
        Some(due) if has_question && !has_replied => Answer::Awaited(Some(due)),
        _ => Answer::Unknown,
    }
}
