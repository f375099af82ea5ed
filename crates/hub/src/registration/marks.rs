//! What the hub writes on a ManagedCluster itself: finalizers, taints, labels and defaults.

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    ConditionStatus,
    addon::{self, ManagedClusterAddOn},
    cluster::{
        AVAILABLE, ManagedCluster, Taint, TaintEffect, UNAVAILABLE_TAINT, UNREACHABLE_TAINT,
    },
    cluster_set::{DEFAULT_SET, SET_LABEL},
    names::{self, HOLDER_ANNOTATION},
};
use towline_control::{Cache, Failure, Key, Next, Queue, Step, json};

use super::{WORKERS, by_name, by_namespace, holder::Holder, wake};

/// Held until the cluster's rights are withdrawn.
pub(super) const ACCESS_FINALIZER: &str = "cluster.open-cluster-management.io/api-resource-cleanup";
/// Held until its add-ons and works are gone.
pub(super) const CONTENTS_FINALIZER: &str = "cluster.open-cluster-management.io/resource-cleanup";

/// Whether the cluster is accepted or ever was. Neither it nor a bootstrap token can change this.
pub(crate) fn was_accepted(cluster: &ManagedCluster) -> bool {
    cluster.spec.hub_accepts_client || cluster.finalizers().iter().any(|f| f == ACCESS_FINALIZER)
}

pub(super) struct Marks<'a> {
    pub(super) clusters: &'a Cache<ManagedCluster>,
    pub(super) addons: &'a Cache<ManagedClusterAddOn>,
    pub(super) holders: &'a Cache<Holder>,
}

impl Marks<'_> {
    pub(super) async fn run(&self) -> Infallible {
        let queue = Queue::of_names(self.clusters.objects(), "");
        wake(&queue, self.clusters, by_name);
        wake(&queue, self.addons, by_namespace);
        wake(&queue, self.holders, Holder::cluster);
        queue.run("cluster taints", WORKERS, async |name: String| self.reconcile(&name).await).await
    }

    async fn reconcile(&self, name: &str) -> Result<Next, Failure> {
        let cluster = self.clusters.get(&Key::global(name));
        let Some(cluster) = cluster.filter(|_| names::check_cluster_name(name).is_ok()) else {
            return Ok(Next::Idle);
        };
        let addons: Vec<_> =
            self.addons.in_namespace(name).into_iter().map(|(_, addon)| addon).collect();
        let holder = self.holders.get(&Holder::key(name)).unwrap_or_default();
        let wanted = marked(&cluster, &addons, &holder, Timestamp::now());
        if wanted != *cluster {
            let patch = json::merge_patch(&json!(cluster), &json!(wanted));
            self.clusters
                .patch(&cluster, patch)
                .await
                .step("update its taints, labels and finalizers")?;
        }
        Ok(Next::Idle)
    }
}

fn marked(
    cluster: &ManagedCluster,
    addons: &[Arc<ManagedClusterAddOn>],
    holder: &Holder,
    now: Timestamp,
) -> ManagedCluster {
    let mut marked = cluster.clone();
    let available = cluster.conditions().status(AVAILABLE);
    taint(&mut marked.spec.taints, available, now);
    if cluster.metadata.deletion_timestamp.is_some() {
        return marked;
    }
    let access = cluster.spec.hub_accepts_client.then_some(ACCESS_FINALIZER);
    for finalizer in [CONTENTS_FINALIZER].into_iter().chain(access) {
        if !cluster.finalizers().iter().any(|held| held == finalizer) {
            marked.finalizers_mut().push(finalizer.to_owned());
        }
    }
    match (holder.sole_user(), &mut marked.metadata.annotations) {
        (Some(user), all) => {
            all.get_or_insert_default().insert(HOLDER_ANNOTATION.into(), user.into())
        }
        (None, all) => all.as_mut().and_then(|all| all.remove(HOLDER_ANNOTATION)),
    };
    let labels = marked.labels_mut();
    if labels.get(SET_LABEL).is_none_or(String::is_empty) {
        labels.insert(SET_LABEL.into(), DEFAULT_SET.into());
    }
    if available.is_some() {
        labels.retain(|key, _| !key.starts_with(addon::LABEL_PREFIX));
        labels.extend(addons.iter().filter_map(|addon| addon_label(addon)));
    }
    marked
}

fn taint(taints: &mut Vec<Taint>, available: Option<ConditionStatus>, now: Timestamp) {
    let wanted = match available {
        Some(ConditionStatus::True) => None,
        Some(ConditionStatus::False) => Some(UNAVAILABLE_TAINT),
        Some(ConditionStatus::Unknown) | None => Some(UNREACHABLE_TAINT),
    };
    // A taint with one of these keys but another effect or a value is an administrator's own.
    let is_ours = |taint: &Taint| {
        [UNAVAILABLE_TAINT, UNREACHABLE_TAINT].contains(&&*taint.key)
            && taint.effect == TaintEffect::NoSelect
            && taint.value.is_empty()
    };
    taints.retain(|taint| !is_ours(taint) || Some(&*taint.key) == wanted);
    if let Some(key) = wanted.filter(|_| !taints.iter().any(is_ours)) {
        let effect = TaintEffect::NoSelect;
        taints.push(Taint { key: key.into(), value: String::new(), effect, time_added: None });
    }
    for taint in taints {
        taint.time_added.get_or_insert_with(|| now.into());
    }
}

/// Nothing for an add-on that is going, or whose name is too long for a label.
fn addon_label(addon: &ManagedClusterAddOn) -> Option<(String, String)> {
    let key = format!("{}{}", addon::LABEL_PREFIX, addon.name_any());
    let value =
        match addon.status.as_ref().and_then(|status| status.conditions.status(addon::AVAILABLE)) {
            Some(ConditionStatus::True) => addon::LABEL_AVAILABLE,
            Some(ConditionStatus::False) => "unhealthy",
            _ => addon::LABEL_UNREACHABLE,
        };
    (addon.metadata.deletion_timestamp.is_none() && names::is_qualified_name(&key))
        .then(|| (key, value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_follow_availability_and_keep_their_times() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let own = Taint {
            key: UNREACHABLE_TAINT.into(),
            value: String::new(),
            effect: TaintEffect::PreferNoSelect,
            time_added: None,
        };
        let mut taints = vec![own];
        let mut step = |available, second| {
            taint(&mut taints, available, at(second));
            let time = |t: &Taint| t.time_added.as_ref().unwrap().timestamp().unwrap().as_second();
            taints
                .iter()
                .map(|t| format!("{}@{}", t.key.rsplit('/').next().unwrap(), time(t)))
                .collect::<Vec<_>>()
        };
        assert_eq!(step(None, 1), ["unreachable@1", "unreachable@1"]);
        assert_eq!(step(Some(ConditionStatus::Unknown), 2), ["unreachable@1", "unreachable@1"]);
        assert_eq!(step(Some(ConditionStatus::False), 3), ["unreachable@1", "unavailable@3"]);
        assert_eq!(step(Some(ConditionStatus::True), 4), ["unreachable@1"]);
    }

    #[test]
    fn a_marked_cluster_needs_no_second_write() {
        let mark = |cluster| marked(cluster, &[], &Holder::default(), Timestamp::UNIX_EPOCH);
        let cluster = ManagedCluster::default();
        let once = mark(&cluster);
        assert_eq!(once.finalizers(), [CONTENTS_FINALIZER]);
        assert_eq!(once.labels()[SET_LABEL], DEFAULT_SET);
        assert_eq!(mark(&once), once);
    }
}
