//! A ManagedCluster as Karmada's policies see it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    capacity::{Capacity, FREE_CLAIM},
    cluster::{ManagedCluster, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
    propagation::{
        Affinity, NO_EXECUTE_ANNOTATION, PROVIDER_LABEL, REGION_LABEL, Toleration, ZONE_LABEL,
        ZONES_CLAIM,
    },
    selector::SelectorError,
    taint_policy::{AddedTaint, Effect},
};

use crate::placement::{labels, name};

const FIELDS: [Field; 3] = [
    Field { name: "provider", label: PROVIDER_LABEL, claim: "platform.open-cluster-management.io" },
    Field { name: "region", label: REGION_LABEL, claim: "region.open-cluster-management.io" },
    Field { name: "zone", label: ZONE_LABEL, claim: ZONES_CLAIM },
];
/// OCM's taints for a cluster that is down, each with Karmada's key for the same.
pub const KARMADA_TAINT_KEYS: [(&str, &str); 2] = [
    (UNREACHABLE_TAINT, "cluster.karmada.io/unreachable"),
    (UNAVAILABLE_TAINT, "cluster.karmada.io/not-ready"),
];

/// What a `fieldSelector` can name. Its value comes from a label, or else from a cluster claim.
struct Field {
    name: &'static str,
    label: &'static str,
    claim: &'static str,
}

impl Field {
    fn values(&self, cluster: &ManagedCluster) -> Vec<String> {
        let label = labels(cluster).get(self.label).map(String::as_str);
        let list = label.or(cluster.claim(self.claim)).unwrap_or_default();
        list.split(',')
            .map(str::trim)
            .filter(|value| !value.is_empty())
            .map(str::to_owned)
            .collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub is_leaving: bool,
    /// Its free capacity, once its agent has reported it.
    pub free: Option<Capacity>,
    /// It is pending or denied.
    is_unaccepted: bool,
    answers_queries: bool,
    /// The values of each of `FIELDS`, in that order.
    fields: [Vec<String>; 3],
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Taint {
    pub(super) key: String,
    /// Karmada's key for it, if it says that the cluster is down.
    alias: Option<&'static str>,
    value: String,
    evicts: bool,
    /// The hub has set it, because of the cluster's conditions.
    is_automatic: bool,
    added: Option<Timestamp>,
}

impl Member {
    pub fn of(cluster: &ManagedCluster) -> Self {
        Self {
            name: name(cluster).to_owned(),
            labels: labels(cluster).clone(),
            is_leaving: cluster.metadata.deletion_timestamp.is_some(),
            free: cluster.claim(FREE_CLAIM).map(Capacity::from_claim),
            is_unaccepted: !cluster.spec.hub_accepts_client,
            answers_queries: cluster.answers_queries(),
            fields: FIELDS.map(|field| field.values(cluster)),
            taints: Taint::all_of(cluster),
        }
    }

    pub fn without_room(self) -> Self {
        Self { free: None, ..self }
    }

    pub fn is_accepted(&self) -> bool {
        !self.is_unaccepted
    }

    /// Whether its agent answers ClusterQueries and runs scripts.
    pub fn answers_queries(&self) -> bool {
        self.answers_queries
    }

    pub fn is_down(&self) -> bool {
        self.is_unaccepted || self.taints.iter().any(|taint| taint.alias.is_some())
    }

    /// The affinity must be valid.
    pub fn matches(&self, affinity: &Affinity) -> bool {
        let Affinity { cluster_names, exclude, label_selector, field_selector } = affinity;
        (cluster_names.is_empty() || cluster_names.contains(&self.name))
            && !exclude.contains(&self.name)
            && label_selector.matches_unchecked(&self.labels)
            && field_selector.match_expressions.iter().all(|term| {
                let has_value =
                    self.field(&term.key).iter().any(|value| term.values.contains(value));
                if term.operator == "In" { has_value } else { !has_value }
            })
    }

    /// The values of `provider`, `region` or `zone`.
    pub fn field(&self, name: &str) -> &[String] {
        FIELDS
            .iter()
            .zip(&self.fields)
            .find(|(field, _)| field.name == name)
            .map_or(&[], |(_, values)| values)
    }

    /// Whether work must leave it now for a taint that a person has set.
    pub fn is_drained_by_hand(&self, tolerations: &[Toleration], now: Timestamp) -> bool {
        self.untolerated(tolerations, now).any(|taint| taint.evicts && !taint.is_automatic)
    }

    /// The taints that keep new work out.
    pub(super) fn untolerated(
        &self,
        tolerations: &[Toleration],
        now: Timestamp,
    ) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(move |taint| {
            taint.tolerated_until(tolerations, now).is_some_and(|end| end <= now)
        })
    }

    /// When work must leave, and for which taint.
    pub(super) fn eviction(
        &self,
        tolerations: &[Toleration],
        now: Timestamp,
    ) -> Option<(Timestamp, &str)> {
        let evicting = self.taints.iter().filter(|taint| taint.evicts);
        evicting
            .filter_map(|taint| Some((taint.tolerated_until(tolerations, now)?, &*taint.key)))
            .min()
    }
}

impl Taint {
    fn all_of(cluster: &ManagedCluster) -> Vec<Self> {
        let annotations = cluster.metadata.annotations.as_ref();
        let no_execute_keys =
            annotations.and_then(|all| all.get(NO_EXECUTE_ANNOTATION)).map_or("", String::as_str);
        let by_policies = AddedTaint::all_on(cluster);
        let mut taints = Vec::new();
        for given in &cluster.spec.taints {
            if given.effect == TaintEffect::PreferNoSelect {
                continue;
            }
            let keys = KARMADA_TAINT_KEYS.into_iter().find(|(own, _)| *own == given.key);
            let alias = keys.map(|(_, karmadas)| karmadas);
            let names_it = |key: &str| key == given.key || Some(key) == alias;
            let taint = Self {
                key: given.key.clone(),
                alias,
                value: given.value.clone(),
                evicts: no_execute_keys.split(',').map(str::trim).any(names_it),
                is_automatic: alias.is_some(),
                added: given.time_added.as_ref().and_then(|time| time.timestamp()),
            };
            let records: Vec<_> =
                by_policies.iter().filter(|added| added.key == given.key).collect();
            taints.extend(records.iter().map(|added| Self {
                evicts: added.effect == Effect::NoExecute,
                is_automatic: true,
                added: added.time_added.timestamp(),
                ..taint.clone()
            }));
            if !taint.evicts && records.iter().any(|added| !added.was_present) {
                continue;
            }
            // Tolerating NoExecute on a dead cluster for a while must not allow new replicas there,
            // so such a cluster gets a NoSchedule taint as well.
            if taint.evicts && taint.says_down() {
                taints.push(Self { evicts: false, ..taint.clone() });
            }
            taints.push(taint);
        }
        taints
    }

    pub(super) fn says_down(&self) -> bool {
        self.alias.is_some()
    }

    /// Returns `None` if it is tolerated for ever.
    fn tolerated_until(&self, tolerations: &[Toleration], now: Timestamp) -> Option<Timestamp> {
        let effect = if self.evicts { "NoExecute" } else { "NoSchedule" };
        let mut applying = tolerations
            .iter()
            .filter(|given| ["", effect].contains(&&*given.effect))
            .filter(|given| ["", &self.key, self.alias.unwrap_or("")].contains(&&*given.key))
            .filter(|given| given.operator == "Exists" || given.value == self.value)
            .peekable();
        if applying.peek().is_none() {
            return Some(Timestamp::MIN);
        }
        if !self.evicts {
            return None;
        }
        let seconds = applying.filter_map(|given| given.toleration_seconds).min()?;
        self.added.unwrap_or(now).checked_add(SignedDuration::from_secs(seconds.max(0))).ok()
    }
}

/// `members` must be sorted by name.
pub fn find<'a>(members: &'a [Member], name: &str) -> Option<&'a Member> {
    members.get(members.binary_search_by(|member| member.name.as_str().cmp(name)).ok()?)
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidAffinity {
    #[error("labelSelector: {0}")]
    Labels(SelectorError),
    #[error("fieldSelector: {0:?} is not provider, region or zone")]
    FieldKey(String),
    #[error("fieldSelector: {0:?} is not In or NotIn")]
    FieldOperator(String),
    #[error("fieldSelector: {0}")]
    FieldValues(SelectorError),
}

pub fn check_affinity(affinity: &Affinity) -> Result<(), InvalidAffinity> {
    affinity.label_selector.to_matcher().map_err(InvalidAffinity::Labels)?;
    for term in &affinity.field_selector.match_expressions {
        if FIELDS.iter().all(|field| field.name != term.key) {
            return Err(InvalidAffinity::FieldKey(term.key.clone()));
        }
        if !["In", "NotIn"].contains(&&*term.operator) {
            return Err(InvalidAffinity::FieldOperator(term.operator.clone()));
        }
        term.validate().map_err(InvalidAffinity::FieldValues)?;
    }
    Ok(())
}
