//! Keeps the objects of an affinity group together, and those of an anti-affinity group apart.

use std::collections::BTreeMap;

use towline_api::binding::BindingSpec;

use super::{limits::Limits, member::Member};

/// Bars all clusters but those that the most peers use. `leaving` are the clusters that the object
/// is evicted from. Peers there don't count, or the first of a group could never fail over.
pub fn keep_with<'a>(
    group: &str,
    peers: impl Iterator<Item = &'a BindingSpec>,
    leaving: &[&str],
    members: &[Member],
    limits: &mut Limits,
) {
    let mut uses = BTreeMap::<&str, usize>::new();
    for cluster in peers.flat_map(|peer| &peer.clusters) {
        *uses.entry(&cluster.name).or_default() += 1;
    }
    uses.retain(|cluster, _| !leaving.contains(cluster));
    let Some(most) = uses.values().max() else { return };
    for member in members.iter().filter(|member| uses.get(&*member.name) != Some(most)) {
        limits.bar(&member.name, format!("without the rest of its group {group}"));
    }
}

pub fn keep_from<'a>(
    group: &str,
    peers: impl Iterator<Item = &'a BindingSpec>,
    limits: &mut Limits,
) {
    for cluster in peers.flat_map(|peer| &peer.clusters) {
        limits.bar(&cluster.name, format!("taken by another of its group {group}"));
    }
}

#[cfg(test)]
mod tests {
    use towline_api::binding::TargetCluster;

    use super::*;

    #[test]
    fn an_object_follows_its_peers_unless_they_are_where_it_must_leave() {
        let members = ["a", "b", "c"].map(|name| {
            let mut member = Member::default();
            member.name = name.into();
            member
        });
        for (peers, leaving, allowed) in [
            (&[][..], &[][..], "abc"),
            (&[""], &[], "abc"),
            (&["ab", "bc"], &[], "b"),
            (&["a", "b", "b"], &[], "b"),
            (&["a", "a"], &["a"], "abc"),
            (&["a", "a", "c"], &["a"], "c"),
        ] {
            let peer = |clusters: &&str| BindingSpec {
                clusters: clusters
                    .chars()
                    .map(|it| TargetCluster::new(&it.to_string(), 1))
                    .collect(),
                ..BindingSpec::default()
            };
            let specs: Vec<_> = peers.iter().map(peer).collect();
            let mut limits = Limits::default();
            keep_with("g", specs.iter(), leaving, &members, &mut limits);
            let free =
                members.iter().map(|it| &*it.name).filter(|it| !limits.barred.contains_key(*it));
            assert_eq!(free.collect::<String>(), allowed, "{peers:?} {leaving:?}");
        }
    }
}
