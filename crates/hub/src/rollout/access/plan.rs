//! The Roles and RoleBindings of one rollout, in its namespace.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::ObjectMeta;
use serde_json::json;
use towline_api::application::ACCESS_LABEL;
use towline_control::{
    Key, json,
    rbac::{self, named, rule},
};

use crate::rollout::work::Sources;

pub(super) struct Reader<'a> {
    pub(super) cluster: &'a str,
    pub(super) subjects: Vec<Subject>,
    pub(super) sources: &'a Sources,
}

#[derive(Default)]
pub(super) struct Grants {
    pub(super) roles: Vec<Role>,
    pub(super) bindings: Vec<RoleBinding>,
}

pub(super) fn bundles_role_name(rollout: &Key) -> String {
    format!("towline:{}:bundles", rollout.name)
}

/// `bundles` are those of every revision that some cluster has. Clusters that get the same Secrets
/// share a Role for them.
pub(super) fn grants(
    rollout: &Key,
    owner: Option<OwnerReference>,
    bundles: &BTreeSet<String>,
    readers: &[Reader<'_>],
) -> Grants {
    let metadata = |name: &str| ObjectMeta {
        labels: Some([(ACCESS_LABEL.into(), rollout.name.clone())].into()),
        owner_references: owner.clone().map(|owner| vec![owner]),
        ..Key::new(&rollout.namespace, name).metadata()
    };
    let mut grants = Grants::default();
    let mut grant = |name: String, rule: PolicyRule, readers: Vec<&Reader<'_>>| {
        // A rule with no names would be for every object.
        if readers.is_empty() || rule.resource_names.as_ref().is_none_or(Vec::is_empty) {
            return;
        }
        grants.roles.push(Role { metadata: metadata(&name), rules: Some(vec![rule]) });
        for (shard, subjects) in shards(&readers) {
            grants.bindings.push(RoleBinding {
                metadata: metadata(&format!("{name}:{shard}")),
                role_ref: RoleRef { kind: "Role".into(), ..rbac::cluster_role_ref(&name) },
                subjects: Some(subjects),
            });
        }
    };
    let of_bundles = readers.iter().filter(|reader| !reader.sources.bundle.is_empty());
    grant(bundles_role_name(rollout), get("towline.dev", "bundles", bundles), of_bundles.collect());
    let mut by_secrets = BTreeMap::<_, Vec<_>>::new();
    for reader in readers {
        by_secrets.entry(&reader.sources.secrets).or_default().push(reader);
    }
    for (secrets, readers) in by_secrets {
        let name = format!("towline:{}:secrets-{}", rollout.name, json::digest(&json!(secrets)));
        grant(name, get("", "secrets", secrets), readers);
    }
    grants
}

fn get<'a>(group: &str, resource: &str, names: impl IntoIterator<Item = &'a String>) -> PolicyRule {
    named(
        rule(group, resource, &["get"]),
        &names.into_iter().map(String::as_str).collect::<Vec<_>>(),
    )
}

/// Sixteen bindings share the clusters, so that each stays small and a new cluster rewrites only one.
fn shards(readers: &[&Reader<'_>]) -> BTreeMap<char, Vec<Subject>> {
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for reader in readers.iter().filter(|reader| !reader.subjects.is_empty()) {
        let shard = json::sha256_hex(reader.cluster).chars().next().unwrap_or('0');
        shards.entry(shard).or_default().extend(reader.subjects.iter().cloned());
    }
    shards
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    /// What each cluster may read, given its Bundle and its Secrets. One that is called `denied` has
    /// no subjects.
    fn readable(clusters: &[(&str, &str, &[&str])], bundles: &[&str]) -> Vec<String> {
        let strings =
            |words: &[&str]| -> Vec<String> { words.iter().map(|word| (*word).into()).collect() };
        let sources: Vec<_> = clusters
            .iter()
            .map(|(_, bundle, secrets)| Sources {
                namespace: String::new(),
                bundle: (*bundle).into(),
                secrets: strings(secrets),
            })
            .collect();
        let readers: Vec<_> = clusters
            .iter()
            .zip(&sources)
            .map(|((cluster, ..), sources)| {
                let subjects = (*cluster != "denied").then(|| rbac::subject("Group", cluster));
                Reader { cluster, subjects: subjects.into_iter().collect(), sources }
            })
            .collect();
        let grants = grants(
            &Key::new("shop", "web"),
            None,
            &strings(bundles).into_iter().collect(),
            &readers,
        );
        let mut lines = Vec::new();
        for binding in &grants.bindings {
            let role =
                grants.roles.iter().find(|role| role.name_any() == binding.role_ref.name).unwrap();
            let names = role.rules.as_ref().unwrap()[0].resource_names.as_ref().unwrap().join(" ");
            lines.extend(
                binding
                    .subjects
                    .iter()
                    .flatten()
                    .map(|subject| format!("{}: {names}", subject.name)),
            );
        }
        lines.sort();
        lines
    }

    #[test]
    fn a_cluster_reads_the_bundles_and_only_its_own_secrets() {
        let clusters = [
            ("a", "i", &["all", "db-a"][..]),
            ("b", "i", &["all", "db-b"]),
            ("c", "", &[]),
            ("denied", "i", &["all"]),
        ];
        assert_eq!(
            readable(&clusters, &["i", "j"]),
            ["a: all db-a", "a: i j", "b: all db-b", "b: i j"]
        );
    }

    #[test]
    fn no_names_give_no_right() {
        assert_eq!(readable(&[("a", "i", &[])], &[]), [""; 0]);
    }
}
