//! A ManagedCluster as Karmada's policies see it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    cluster::{ManagedCluster, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
    propagation::{Affinity, NO_EXECUTE_ANNOTATION, Toleration},
    room::{FREE_CLAIM, Room},
};

use crate::placement::{labels, name};

const FIELDS: [Field; 3] = [
    Field {
        name: "provider",
        label: "towline.dev/provider",
        claim: "platform.open-cluster-management.io",
    },
    Field {
        name: "region",
        label: "topology.kubernetes.io/region",
        claim: "region.open-cluster-management.io",
    },
    Field { name: "zone", label: "topology.kubernetes.io/zone", claim: "zones.towline.dev" },
];
const KARMADAS_KEYS: [(&str, &str); 2] = [
    (UNREACHABLE_TAINT, "cluster.karmada.io/unreachable"),
    (UNAVAILABLE_TAINT, "cluster.karmada.io/not-ready"),
];

struct Field {
    name: &'static str,
    label: &'static str,
    claim: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub is_leaving: bool,
    /// Nothing until its agent has reported it.
    pub free: Option<Room>,
    /// It is pending or denied.
    is_unaccepted: bool,
    /// In the order of `FIELDS`.
    fields: [Vec<String>; 3],
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Taint {
    pub(super) key: String,
    /// Karmada's key, for one that says that the cluster is down.
    alias: Option<&'static str>,
    value: String,
    evicts: bool,
    added: Option<Timestamp>,
}

impl Member {
    pub fn of(cluster: &ManagedCluster) -> Self {
        let annotations = cluster.metadata.annotations.as_ref();
        let evicting =
            annotations.and_then(|all| all.get(NO_EXECUTE_ANNOTATION)).map_or("", String::as_str);
        let mut taints = Vec::new();
        for given in
            cluster.spec.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSelect)
        {
            let alias = KARMADAS_KEYS.iter().find(|keys| keys.0 == given.key).map(|keys| keys.1);
            let evicts = evicting
                .split(',')
                .map(str::trim)
                .any(|key| key == given.key || Some(key) == alias);
            let added = given.time_added.as_ref().and_then(|time| time.timestamp());
            let taint =
                Taint { key: given.key.clone(), alias, value: given.value.clone(), evicts, added };
            // To bear a dead cluster for a while is not to want replicas put there.
            taints.extend(
                (evicts && alias.is_some()).then(|| Taint { evicts: false, ..taint.clone() }),
            );
            taints.push(taint);
        }
        let values = |field: Field| {
            let text =
                labels(cluster).get(field.label).map(String::as_str).or(cluster.claim(field.claim));
            text.unwrap_or_default()
                .split(',')
                .map(str::trim)
                .filter(|value| !value.is_empty())
                .map(str::to_owned)
                .collect()
        };
        Self {
            name: name(cluster).to_owned(),
            labels: labels(cluster).clone(),
            is_leaving: cluster.metadata.deletion_timestamp.is_some(),
            free: cluster.claim(FREE_CLAIM).map(Room::from_claim),
            is_unaccepted: !cluster.spec.hub_accepts_client,
            fields: FIELDS.map(values),
            taints,
        }
    }

    pub fn without_room(self) -> Self {
        Self { free: None, ..self }
    }

    pub fn is_accepted(&self) -> bool {
        !self.is_unaccepted
    }

    pub fn is_down(&self) -> bool {
        self.is_unaccepted || self.taints.iter().any(|taint| taint.alias.is_some())
    }

    /// For an affinity that has been checked.
    pub fn matches(&self, affinity: &Affinity) -> bool {
        let Affinity { cluster_names, exclude, label_selector, field_selector } = affinity;
        (cluster_names.is_empty() || cluster_names.contains(&self.name))
            && !exclude.contains(&self.name)
            && label_selector.matches_unchecked(&self.labels)
            && field_selector.match_expressions.iter().all(|term| {
                self.field(&term.key).iter().any(|value| term.values.contains(value))
                    == (term.operator == "In")
            })
    }

    pub(super) fn field(&self, name: &str) -> &[String] {
        FIELDS
            .iter()
            .zip(&self.fields)
            .find(|(field, _)| field.name == name)
            .map_or(&[], |(_, values)| values)
    }

    /// The taints that keep new work out.
    pub(super) fn untolerated(
        &self,
        tolerations: &[Toleration],
        now: Timestamp,
    ) -> impl Iterator<Item = &Taint> {
        self.taints
            .iter()
            .filter(move |taint| taint.borne_until(tolerations, now).is_some_and(|end| end <= now))
    }

    /// When work must leave, and for which taint.
    pub(super) fn eviction(
        &self,
        tolerations: &[Toleration],
        now: Timestamp,
    ) -> Option<(Timestamp, &str)> {
        let evicting = self.taints.iter().filter(|taint| taint.evicts);
        evicting.filter_map(|taint| Some((taint.borne_until(tolerations, now)?, &*taint.key))).min()
    }
}

impl Taint {
    pub(super) fn says_down(&self) -> bool {
        self.alias.is_some()
    }

    /// Nothing for ever.
    fn borne_until(&self, tolerations: &[Toleration], now: Timestamp) -> Option<Timestamp> {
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
        let seconds =
            applying.filter_map(|given| given.toleration_seconds).min().filter(|_| self.evicts)?;
        self.added.unwrap_or(now).checked_add(SignedDuration::from_secs(seconds.max(0))).ok()
    }
}

pub(super) fn check_affinity(affinity: &Affinity) -> Result<(), String> {
    affinity.label_selector.matcher().map_err(|problem| format!("labelSelector: {problem}"))?;
    for term in &affinity.field_selector.match_expressions {
        if FIELDS.iter().all(|field| field.name != term.key) {
            return Err(format!("fieldSelector: {:?} is not provider, region or zone", term.key));
        }
        if !["In", "NotIn"].contains(&&*term.operator) {
            return Err(format!("fieldSelector: {:?} is not In or NotIn", term.operator));
        }
        term.check().map_err(|problem| format!("fieldSelector: {problem}"))?;
    }
    Ok(())
}
