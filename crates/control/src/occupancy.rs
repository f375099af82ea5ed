//! Whether anyone uses a namespace.

use kube::Client;
use serde_json::Value;
use towline_api::names::{NAMESPACE_CONFIG_MAPS, NAMESPACE_ROLE_BINDINGS};

use crate::{Failure, Objects, Scope, Step, discovery, json};

/// What Kubernetes, OpenShift and Istio put into every namespace.
const GIVEN: [(&str, &[&str]); 3] = [
    ("configmaps", &NAMESPACE_CONFIG_MAPS),
    ("serviceaccounts", &GIVEN_ACCOUNTS),
    ("rolebindings", &NAMESPACE_ROLE_BINDINGS),
];
const GIVEN_ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];
/// OpenShift makes Secrets for those accounts, and names the account in one of these annotations.
const ACCOUNT_ANNOTATIONS: [&str; 2] = [
    "kubernetes.io/service-account.name",
    "openshift.io/internal-registry-auth-token.service-account",
];

/// The plural of the first of `kinds` with an object that `counts`.
pub async fn occupant(
    kinds: &[Objects],
    namespace: &str,
    counts: impl Fn(&Value) -> bool,
) -> Result<Option<String>, Failure> {
    for objects in kinds {
        let scope = Scope::namespace(namespace).metadata_only();
        let mut is_used = false;
        let note = |item| is_used |= !is_given(objects.plural(), &item) && counts(&item);
        objects
            .list(&scope, note)
            .await
            .step(format_args!("list {} in namespace {namespace}", objects.plural()))?;
        if is_used {
            return Ok(Some(objects.plural().to_owned()));
        }
    }
    Ok(None)
}

fn is_given(plural: &str, object: &Value) -> bool {
    let name = json::metadata(object, "name");
    if plural != "secrets" {
        return GIVEN.iter().any(|(kind, names)| *kind == plural && names.contains(&name));
    }
    let account = ACCOUNT_ANNOTATIONS.iter().find_map(|key| json::annotation(object, key));
    let account = account.filter(|account| GIVEN_ACCOUNTS.contains(account));
    let suffix = account.and_then(|account| name.strip_prefix(account));
    suffix.is_some_and(|suffix| suffix.starts_with("-dockercfg-") || suffix.starts_with("-token-"))
}

/// Every kind that goes when its namespace does, but for events.
pub async fn namespaced_kinds(client: &Client) -> Result<Vec<Objects>, Failure> {
    let versions = discovery::versions(client).await.step("list the cluster's APIs")?;
    let mut kinds = std::collections::BTreeMap::new();
    for (group, version) in versions {
        let served = Objects::discover(client, &group, &version)
            .await
            .step(format_args!("list the kinds of {group}/{version}"))?;
        let is_stored = |kind: &&Value| {
            kind["namespaced"] == true && json::items(&kind["verbs"]).contains(&"delete".into())
        };
        for plural in json::items(&served["resources"])
            .iter()
            .filter(is_stored)
            .filter_map(|kind| kind["name"].as_str())
        {
            if plural != "events" && !plural.contains('/') {
                kinds
                    .entry((group.clone(), plural.to_owned()))
                    .or_insert_with(|| Objects::new(client, &group, &version, plural));
            }
        }
    }
    Ok(kinds.into_values().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_a_platform_puts_everywhere_is_given() {
        for (plural, name, account, expected) in [
            ("configmaps", "openshift-service-ca.crt", None, true),
            ("configmaps", "istio-ca-root-cert", None, true),
            ("configmaps", "settings", None, false),
            ("secrets", "istio-ca-root-cert", None, false),
            ("secrets", "builder-dockercfg-x7k2p", Some("builder"), true),
            ("secrets", "builder-dockercfg-x7k2p", None, false),
            ("secrets", "shop-dockercfg-x7k2p", Some("shop"), false),
            ("secrets", "ci-login", Some("default"), false),
        ] {
            let annotations = json!({ ACCOUNT_ANNOTATIONS[0]: account });
            let object = json!({"metadata": {"name": name, "annotations": annotations}});
            assert_eq!(is_given(plural, &object), expected, "{plural} {name} {account:?}");
        }
    }
}
