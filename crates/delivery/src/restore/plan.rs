//! Compares the hub's version of a work with the one that the cluster was last given.

use kube::ResourceExt;
use towline_api::{
    work::{ManifestWork, WORK_FINALIZER},
    work_status::AppliedManifestWork,
};

use super::difference::Difference;
use crate::{applied_work, work_id::Delivered};

/// An ordinary update or deletion shows a difference too. Only `HubHasOlder` proves a restore.
pub(crate) fn compare(
    work: Option<&ManifestWork>,
    applied: Option<&AppliedManifestWork>,
) -> Option<Difference> {
    match (work, applied) {
        (None, None) => None,
        (None, Some(_)) => Some(Difference::HubLacks),
        (Some(work), None) => {
            let was_applied = work.finalizers().iter().any(|name| name == WORK_FINALIZER);
            let is_wanted = work.metadata.deletion_timestamp.is_none();
            (was_applied && is_wanted).then_some(Difference::ClusterLacks)
        }
        (Some(work), Some(applied)) => compare_versions(
            &Delivered::of(work, &work.spec.workload.manifests),
            &applied_work::delivered(applied)?,
        ),
    }
}

fn compare_versions(on_hub: &Delivered, on_cluster: &Delivered) -> Option<Difference> {
    if on_hub.digest == on_cluster.digest {
        None
    } else if on_hub.contradicts(on_cluster) {
        Some(Difference::HubHasOlder)
    } else {
        Some(Difference::HubHasOther)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn version(uid: &str, created: i64, generation: i64, digest: &str) -> Delivered {
        Delivered {
            uid: Some(uid.into()),
            generation: Some(generation),
            created: Timestamp::from_second(created).ok(),
            digest: digest.into(),
        }
    }

    #[test]
    fn only_a_version_that_cannot_follow_the_delivered_one_proves_a_restore() {
        let on_cluster = version("a", 100, 5, "new");
        for (on_hub, expected) in [
            (version("a", 100, 5, "new"), None),
            (version("a", 100, 2, "new"), None),
            (version("a", 100, 4, "old"), Some(Difference::HubHasOlder)),
            (version("a", 100, 5, "edited since"), Some(Difference::HubHasOlder)),
            (version("a", 100, 6, "next"), Some(Difference::HubHasOther)),
            (version("b", 50, 9, "old"), Some(Difference::HubHasOlder)),
            (version("b", 100, 1, "made again"), Some(Difference::HubHasOther)),
        ] {
            assert_eq!(compare_versions(&on_hub, &on_cluster), expected, "{on_hub:?}");
        }
    }
}
