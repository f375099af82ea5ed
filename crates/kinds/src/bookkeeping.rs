//! The objects that Helm and a cluster's own controllers keep beside the users' objects. They
//! describe the cluster that they are on, and are wrong on any other.

use std::collections::BTreeMap;

use towline_api::names::{NAMESPACE_CONFIG_MAPS, NAMESPACE_ROLE_BINDINGS};

/// Whether this is such an object, by what a selector sees of it.
pub fn is_bookkeeping(
    api_version: &str,
    kind: &str,
    namespace: &str,
    name: &str,
    labels: &BTreeMap<String, String>,
) -> bool {
    let has = |key: &str, value: &str| labels.get(key).is_some_and(|found| found == value);
    let is_helm_release = name.starts_with("sh.helm.release.") && has("owner", "helm");
    let is_api_server = namespace == "default" && name == "kubernetes";
    match (api_version, kind) {
        ("v1", "ServiceAccount") => name == "default",
        ("v1", "Secret") => {
            is_helm_release
                || name.starts_with("default-token-")
                || name.starts_with("default-dockercfg-")
        }
        ("v1", "ConfigMap") => is_helm_release || NAMESPACE_CONFIG_MAPS.contains(&name),
        ("v1", "Service") => is_api_server,
        ("v1", "Endpoints") => {
            is_api_server || has("endpoints.kubernetes.io/managed-by", "endpoint-controller")
        }
        ("discovery.k8s.io/v1", "EndpointSlice") => {
            let manager = "endpointslice.kubernetes.io/managed-by";
            is_api_server
                || has(manager, "endpointslice-controller.k8s.io")
                || has(manager, "endpointslicemirroring-controller.k8s.io")
        }
        ("rbac.authorization.k8s.io/v1", "RoleBinding") => NAMESPACE_ROLE_BINDINGS.contains(&name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_object_with_a_similar_name_is_not_bookkeeping() {
        let of_helm = BTreeMap::from([("owner".to_owned(), "helm".to_owned())]);
        let none = BTreeMap::new();
        for (kind, namespace, name, labels, expected) in [
            ("Secret", "shop", "sh.helm.release.v1.web.v1", &of_helm, true),
            ("ConfigMap", "shop", "sh.helm.release.v1.web.v1", &of_helm, true),
            ("Secret", "shop", "password", &of_helm, false),
            ("ServiceAccount", "shop", "default", &none, true),
            ("ConfigMap", "shop", "default", &none, false),
            ("Service", "default", "kubernetes", &none, true),
            ("Service", "shop", "kubernetes", &none, false),
        ] {
            assert_eq!(is_bookkeeping("v1", kind, namespace, name, labels), expected, "{name}");
        }
    }
}
