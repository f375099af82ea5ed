//! Which cluster a role binding serves, by its subjects.

use serde_json::{Value, json};
use towline_api::{
    application::ACCESS_LABEL,
    credentials::AGENT_ACCOUNT_PREFIX,
    names::service_account_of,
    names::{self, ADDON_NAME_LABEL},
};
use towline_control::{json, rbac};

use crate::registration::roles;

const PREFIX: &str = "system:open-cluster-management:";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject<'a> {
    /// An agent of this cluster, or the group of all that it ever had.
    Agent(&'a str),
    /// An add-on of this cluster.
    AddOn(&'a str),
    /// The group that one add-on is in on every cluster.
    SharedGroup,
    /// A service account that is no add-on's.
    OtherAccount,
    /// Any other user or group.
    OtherName,
}

impl<'a> Subject<'a> {
    fn read(subject: &'a Value, binding_namespace: &'a str) -> Self {
        let name = subject["name"].as_str().unwrap_or_default();
        let is_group = subject["kind"] == "Group";
        let account = if subject["kind"] == "ServiceAccount" {
            Some((subject["namespace"].as_str().unwrap_or(binding_namespace), name))
        } else {
            service_account_of(name)
        };
        let token_agent = account.filter(|(namespace, _)| *namespace == names::HUB_NAMESPACE);
        let token_agent = token_agent.and_then(|(_, name)| name.strip_prefix(AGENT_ACCOUNT_PREFIX));
        if let Some((cluster, _)) = token_agent.and_then(|rest| rest.split_once('.')) {
            return Self::Agent(cluster);
        }
        match account {
            Some((namespace, name)) if name.ends_with("-agent") => return Self::AddOn(namespace),
            Some(_) => return Self::OtherAccount,
            None => {}
        }
        let rest = name.strip_prefix(PREFIX).or(name.strip_prefix("open-cluster-management:"));
        let Some(rest) = rest else { return Self::OtherName };
        let parts: Vec<&str> = rest.split(':').collect();
        match parts[..] {
            ["cluster", cluster, "addon", ..] => Self::AddOn(cluster),
            ["addon", _] if is_group => Self::SharedGroup,
            [cluster] if is_group => Self::Agent(cluster),
            [cluster, _] if !is_group => Self::Agent(cluster),
            _ => Self::OtherName,
        }
    }

    fn cluster(self) -> Option<&'a str> {
        match self {
            Self::Agent(cluster) | Self::AddOn(cluster) => Some(cluster),
            _ => None,
        }
    }
}

/// The hub's own bindings count as having no subjects, since it withdraws them by other rules.
fn subjects(binding: &Value) -> Vec<Subject<'_>> {
    if json::metadata(binding, "name").starts_with(&roles::role_name(""))
        || json::label(binding, ACCESS_LABEL).is_some()
    {
        return Vec::new();
    }
    let namespace = json::metadata(binding, "namespace");
    json::items(&binding["subjects"]).iter().map(|one| Subject::read(one, namespace)).collect()
}

/// The cluster whose agents and add-ons are all that the binding serves.
pub(super) fn sole_cluster(binding: &Value) -> Option<&str> {
    let subjects = subjects(binding);
    let namespace = json::metadata(binding, "namespace");
    let is_labelled = json::label(binding, ADDON_NAME_LABEL).is_some();
    let first = subjects.first()?;
    let serves_only = |cluster: &&str| {
        subjects.iter().all(|subject| match *subject {
            Subject::Agent(own) | Subject::AddOn(own) => own == *cluster,
            Subject::SharedGroup => namespace == *cluster,
            // An add-on's registration can give it any name.
            Subject::OtherName => namespace == *cluster && is_labelled,
            Subject::OtherAccount => false,
        })
    };
    let candidates = first.cluster().into_iter().chain([namespace]);
    candidates.filter(|cluster| names::check_cluster_name(cluster).is_ok()).find(serves_only)
}

/// The clusters of all the agents and add-ons that the binding names.
pub(super) fn named_clusters(binding: &Value) -> Vec<&str> {
    subjects(binding).into_iter().filter_map(Subject::cluster).collect()
}

/// The add-on whose certificates have this user or group.
fn addon(subject: &Value) -> Option<&str> {
    let rest = subject["name"].as_str()?.strip_prefix(PREFIX)?.strip_prefix("cluster:")?;
    rest.split_once(":addon:")?.1.split(':').next()
}

/// The binding without the add-ons that are not installed. Returns nothing if it served only those.
pub(super) fn for_installed(binding: &Value, installed: &[String]) -> Option<Value> {
    let is_kept =
        |addon: Option<&str>| addon.is_none_or(|addon| installed.iter().any(|name| name == addon));
    let all = json::items(&binding["subjects"]);
    let kept: Vec<_> = all.iter().filter(|subject| is_kept(addon(subject))).cloned().collect();
    let has_addons = |subjects: &[Value]| subjects.iter().any(|subject| addon(subject).is_some());
    // The other subjects of an add-on's binding, such as its shared group, go with it.
    let has_lost_its_addons = has_addons(all) && !has_addons(&kept);
    if has_lost_its_addons || !is_kept(json::label(binding, ADDON_NAME_LABEL)) {
        return None;
    }
    let mut binding = binding.clone();
    binding["subjects"] = kept.into();
    Some(binding)
}

/// Puts `user` in place of the cluster's groups and former agents.
pub(super) fn narrow(binding: &mut Value, user: &str) {
    let namespace = json::metadata(binding, "namespace");
    let mut narrowed = Vec::new();
    for subject in json::items(&binding["subjects"]) {
        let subject = match Subject::read(subject, namespace) {
            Subject::Agent(_) if subject["kind"] == "ServiceAccount" => {
                json!(roles::token_account(user).unwrap_or(rbac::subject("User", user)))
            }
            Subject::Agent(_) => json!(rbac::subject("User", user)),
            _ => subject.clone(),
        };
        if !narrowed.contains(&subject) {
            narrowed.push(subject);
        }
    }
    binding["subjects"] = narrowed.into();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each subject is `Kind name`, with `~` for OCM's prefix.
    fn binding(namespace: &str, is_labelled: bool, subjects: &[&str]) -> Value {
        let subjects = subjects.iter().map(|subject| {
            let (kind, name) = subject.split_once(' ').unwrap();
            json!({"apiGroup": rbac::GROUP, "kind": kind, "name": name.replace('~', PREFIX)})
        });
        let labels = is_labelled.then(|| json!({ADDON_NAME_LABEL: "a"}));
        let metadata = json!({"name": "b", "namespace": namespace, "labels": labels});
        json!({"metadata": metadata, "subjects": subjects.collect::<Value>()})
    }

    #[test]
    fn a_binding_belongs_to_a_cluster_only_if_it_serves_nobody_else() {
        let own = "Group ~cluster:prod:addon:a";
        for (namespace, is_labelled, subjects, expected) in [
            ("prod", false, &[own][..], Some("prod")),
            ("", false, &["User ~cluster:prod:addon:a:agent:a", own], Some("prod")),
            ("other", false, &["Group ~prod", "Group open-cluster-management:prod"], Some("prod")),
            ("prod", false, &["ServiceAccount a-agent"], Some("prod")),
            ("", false, &["User system:serviceaccount:prod:a-agent"], Some("prod")),
            ("prod", false, &["Group ~addon:a", own], Some("prod")),
            ("prod", true, &["User custom"], Some("prod")),
            ("prod", false, &["Group ~cluster:prod-2:addon:a"], Some("prod-2")),
            ("prod", false, &["User alice"], None),
            ("prod", false, &[own, "User alice"], None),
            ("prod", true, &["ServiceAccount manager"], None),
            ("other", true, &[own, "Group ~addon:a"], None),
            ("", false, &[own, "Group ~cluster:prod-2:addon:a"], None),
            ("", false, &["Group ~managed-clusters"], None),
            ("prod", true, &[], None),
        ] {
            let binding = binding(namespace, is_labelled, subjects);
            assert_eq!(sole_cluster(&binding), expected, "{binding}");
        }
    }

    #[test]
    fn a_removed_addon_loses_its_place_in_a_binding_and_the_others_keep_theirs() {
        let a = "Group ~cluster:prod:addon:a";
        let b = "User ~cluster:prod:addon:b:agent:b";
        for (is_labelled, subjects, expected) in [
            (false, &[a, b][..], Some(&[b][..])),
            (false, &[b, a], Some(&[b])),
            (false, &[a, "Group ~addon:a"], None),
            (false, &["Group ~prod"], Some(&["Group ~prod"])),
            (true, &["User custom"], None),
        ] {
            let of = |subjects| binding("prod", is_labelled, subjects);
            assert_eq!(for_installed(&of(subjects), &["b".into()]), expected.map(of));
        }
    }

    #[test]
    fn narrowing_leaves_one_agent_and_every_addon() {
        let addon = "Group ~cluster:prod:addon:a";
        let mut wide = binding("prod", false, &["Group ~prod", "User ~prod:old", addon]);
        narrow(&mut wide, &names::agent_user("prod", "new"));
        assert_eq!(wide, binding("prod", false, &["User ~prod:new", addon]));
    }
}
