//! Where a control plane's objects are, under Karmada's names.

use std::net::IpAddr;

use kube::ResourceExt;
use towline_api::{
    karmada::{Karmada, SecretRef},
    names::is_dns_label,
};
use towline_control::Key;

// An object's name is the control plane's prefix and one of these suffixes.
pub(super) const API_SERVER: &str = "apiserver";
pub(super) const ETCD: &str = "etcd";
pub(super) const ETCD_CLIENT: &str = "etcd-client";
pub(super) const KUBE_CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// The hub takes the place and the name of Karmada's controller manager.
pub(super) const HUB: &str = "controller-manager";
pub(super) const ACCESS: &str = "access";
pub(super) const ACCESS_PEERS: &str = "access-peers";
pub(super) const CERT_STORE: &str = "cert";
pub(super) const ADMIN_KUBECONFIG: &str = "admin-config";

/// The key of a kubeconfig in its Secret.
pub(super) const KUBECONFIG_KEY: &str = "karmada.config";
/// The name of the cluster in each kubeconfig.
pub(super) const KUBECONFIG_CLUSTER: &str = "karmada-apiserver";

#[derive(Clone)]
pub(super) struct Names {
    pub(super) instance: String,
    pub(super) namespace: String,
    pub(super) prefix: String,
    /// The DNS domain of the host cluster.
    pub(super) domain: String,
}

impl Names {
    pub(super) fn of(karmada: &Karmada) -> Self {
        let instance = karmada.name_any();
        let prefix = if instance.contains("karmada") {
            instance.clone()
        } else {
            format!("{instance}-karmada")
        };
        let domain = match karmada.spec.host_cluster.networking.dns_domain.trim_matches('.') {
            "" => "cluster.local".to_owned(),
            domain => domain.to_ascii_lowercase(),
        };
        Self { instance, namespace: karmada.namespace().unwrap_or_default(), prefix, domain }
    }

    pub(super) fn key(&self, suffix: &str) -> Key {
        Key::new(&self.namespace, &format!("{}-{suffix}", self.prefix))
    }

    /// A Service's DNS name inside the host cluster.
    pub(super) fn service_host(&self, suffix: &str) -> String {
        format!("{}.{}.svc.{}", self.key(suffix).name, self.namespace, self.domain)
    }

    pub(super) fn etcd_member_hosts(&self, members: i32) -> Vec<String> {
        let host = |index| format!("{}-{index}.{}", self.key(ETCD).name, self.service_host(ETCD));
        (0..members).map(host).collect()
    }

    /// Returns `None` if the reference names no Secret.
    pub(super) fn resolve(&self, reference: &SecretRef) -> Option<Key> {
        if reference.name.is_empty() {
            return None;
        }
        let namespace =
            if reference.namespace.is_empty() { &self.namespace } else { &reference.namespace };
        Some(Key::new(namespace, &reference.name))
    }
}

/// Writes an IP address, a DNS name or a wildcard in the form that a certificate gives back.
/// Returns `None` for anything else.
pub(super) fn normalize_host(text: &str) -> Option<String> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    if let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(address.to_string());
    }
    let without_wildcard = name.strip_prefix("*.").unwrap_or(&name);
    let is_valid = name.len() <= 253 && without_wildcard.split('.').all(is_dns_label);
    is_valid.then_some(name)
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(in crate::control_plane) fn karmada(name: &str, spec: Value) -> Karmada {
        serde_json::from_value(json!({"metadata": {"namespace": "ns", "name": name}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn names_get_karmadas_prefix_and_the_hosts_domain() {
        let spec = json!({"hostCluster": {"networking": {"dnsDomain": "Corp.example."}}});
        assert_eq!(
            Names::of(&karmada("demo", spec)).service_host(ETCD),
            "demo-karmada-etcd.ns.svc.corp.example"
        );
        assert_eq!(
            Names::of(&karmada("karmada-demo", json!({}))).key(CERT_STORE).name,
            "karmada-demo-cert"
        );
    }

    #[test]
    fn a_host_is_normalized_or_refused() {
        for (given, expected) in [
            ("[2001:DB8:0::1]", Some("2001:db8::1")),
            (" API.example. ", Some("api.example")),
            ("*.example", Some("*.example")),
            ("", None),
            ("a b", None),
            ("https://a", None),
            ("a:1", None),
            ("*", None),
        ] {
            assert_eq!(normalize_host(given).as_deref(), expected, "{given}");
        }
    }
}
