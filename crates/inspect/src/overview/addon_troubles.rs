//! Finds add-ons that fail, are stuck, or whose rollout has stopped.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use towline_api::replica_set::Phase;
use towline_hub::addon::Definition;

use super::{Cluster, Overview, Subject, Tone, Trouble, snapshot::Snapshot, trouble::is_overdue};
use crate::addons::{AddOnState, Installed};

pub(super) fn find(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let halted: Vec<_> = snapshot
        .addon_definitions
        .iter()
        .filter_map(|it| Some((it, about_rollout(it, overview)?)))
        .collect();
    let clusters: HashMap<_, _> =
        overview.clusters.iter().map(|cluster| (&cluster.name, cluster)).collect();
    let mut findings = BTreeMap::<_, Vec<(&Cluster, &Installed)>>::new();
    for addon in snapshot.addons.iter().filter(|addon| is_trouble(addon, overview)) {
        // A silent cluster has a trouble of its own, and so has a cause that halts the rollout.
        let is_reported = halted
            .iter()
            .any(|(it, _)| it.name_any() == addon.name && it.causes().contains(&addon.message));
        if let Some(cluster) =
            clusters.get(&addon.cluster).filter(|it| !it.state.is_silent() && !is_reported)
        {
            findings
                .entry((addon.state, &addon.name, &addon.message))
                .or_default()
                .push((cluster, addon));
        }
    }
    let mut troubles: Vec<_> = halted.into_iter().map(|(_, trouble)| trouble).collect();
    for ((state, name, message), found) in findings {
        let (severity, verb) = match state {
            AddOnState::Failing => (Tone::Bad, "fails"),
            AddOnState::Removing => (Tone::Warning, "is still being removed"),
            _ => (Tone::Warning, "is stuck"),
        };
        let clusters: Vec<_> = found.iter().map(|(cluster, _)| *cluster).collect();
        let trouble = Trouble::about_clusters(
            &clusters,
            severity,
            format!("towline explain addon {name}"),
            |names| format!("Add-on {name} {verb} on {names}: {message}"),
        );
        troubles.push(Trouble {
            since: found.iter().filter_map(|(_, addon)| addon.since).min(),
            ..trouble
        });
    }
    troubles
}

/// Whether this is a work of an add-on whose own trouble says the same.
pub(super) fn covers_work(
    overview: &Overview,
    snapshot: &Snapshot,
    cluster: &str,
    work: &str,
) -> bool {
    let Some(rest) = work.strip_prefix("addon-") else { return false };
    let Some((name, _)) = rest.rsplit_once("-deploy-").or(rest.rsplit_once("-pre-delete")) else {
        return false;
    };
    let found = snapshot
        .addons
        .binary_search_by_key(&(cluster, name), |addon| (&addon.cluster, &addon.name));
    found
        .ok()
        .and_then(|index| snapshot.addons.get(index))
        .is_some_and(|addon| is_trouble(addon, overview))
}

fn is_trouble(addon: &Installed, overview: &Overview) -> bool {
    match addon.state {
        AddOnState::Failing => true,
        AddOnState::Removing | AddOnState::Progressing => is_overdue(addon.since, overview.time),
        _ => false,
    }
}

fn about_rollout(definition: &Definition, overview: &Overview) -> Option<Trouble> {
    let since = definition.phase_since();
    let severity = match definition.phase()? {
        Phase::Stopped | Phase::Invalid => Tone::Bad,
        Phase::Waiting if is_overdue(since, overview.time) => Tone::Warning,
        _ => return None,
    };
    let name = definition.name_any();
    Some(Trouble {
        severity,
        since,
        text: format!(
            "Add-on {name} is not being rolled out. {}",
            definition.causes().replace('\n', " ")
        ),
        advice: format!("towline explain addon {name}"),
        subject: Subject::Hub,
    })
}
