//! The objects through which the hub's API server finds the access API, and the rights that it needs.

use k8s_openapi::{
    ByteString,
    api::{
        core::v1::{Service, ServiceSpec},
        rbac::v1::PolicyRule,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::{
        APIService, APIServiceSpec, ServiceReference,
    },
};
use serde_json::Value;
use towline_api::{
    access::{GROUPS, TUNNEL_GROUP, VERSION},
    names::HUB_NAMESPACE,
};
use towline_control::{
    Key, Manifest, json,
    rbac::{READ, named, rule},
};
use towline_pki::Profile;

/// A private control plane on GKE reaches only this port of a pod, and 443.
pub const POD_PORT: u16 = 10250;
/// The API server expects this name in the certificate, also behind an ExternalName.
pub const SERVER_NAME: &str = "towline-access.open-cluster-management-hub.svc";

pub fn service_key() -> Key {
    Key::new(HUB_NAMESPACE, "towline-access")
}

/// Here the API server publishes how it proves itself to the APIs behind it.
pub fn front_proxy_key() -> Key {
    Key::new("kube-system", "extension-apiserver-authentication")
}

/// Replicas also present the serving certificate to each other.
pub fn certificate_profile() -> Profile {
    Profile::server("towline-access", [SERVER_NAME.to_owned()])
}

pub fn api_service_keys() -> [Key; 2] {
    GROUPS.map(api_service_key)
}

fn api_service_key(group: &str) -> Key {
    Key::global(&format!("{VERSION}.{group}"))
}

/// Create them only once a replica listens. While they are unavailable, no namespace of the hub
/// can be deleted.
pub fn api_services(port: u16, authority: &str) -> [Manifest; 2] {
    let Key { namespace, name } = service_key();
    let service =
        ServiceReference { namespace: Some(namespace), name: Some(name), port: Some(port.into()) };
    GROUPS.map(|group| {
        let spec = APIServiceSpec {
            group: Some(group.into()),
            version: Some(VERSION.into()),
            group_priority_minimum: 2000,
            version_priority: 10,
            service: Some(service.clone()),
            ca_bundle: Some(ByteString(authority.into())),
            insecure_skip_tls_verify: None,
        };
        let metadata = api_service_key(group).metadata();
        Manifest::of(&APIService { metadata, spec: Some(spec), status: None })
    })
}

/// Whether the APIService leads to a hub of ours, and not, say, to Karmada's own API server.
pub fn leads_to_hub(api_service: &Value) -> bool {
    let service = &api_service["spec"]["service"];
    let Key { namespace, name } = service_key();
    service["namespace"] == *namespace && service["name"] == *name
}

/// Returns `None` once the API server has found that the hub answers.
pub fn why_unavailable(api_service: &Value) -> Option<String> {
    let conditions = json::items(&api_service["status"]["conditions"]);
    let available = conditions.iter().find(|it| it["type"] == "Available").unwrap_or(&Value::Null);
    if available["status"] == "True" {
        return None;
    }
    let name = json::metadata(api_service, "name");
    let why = available["message"].as_str().unwrap_or("the API server has not checked it yet");
    Some(format!("APIService {name} is unavailable: {why}"))
}

/// The Service for a hub that does not run in pods of its API server's cluster.
pub fn external_service(host: &str) -> Manifest {
    let spec = ServiceSpec {
        type_: Some("ExternalName".into()),
        external_name: Some(host.into()),
        ..ServiceSpec::default()
    };
    Manifest::of(&Service { metadata: service_key().metadata(), spec: Some(spec), status: None })
}

/// The right to open tunnels. An agent gets it for its own cluster's name alone.
pub fn tunnel_rule() -> PolicyRule {
    rule(TUNNEL_GROUP, "tunnels/proxy", &["create"])
}

/// What a hub needs besides its usual rights. It must hold a right in order to grant it.
pub fn hub_rules() -> Vec<PolicyRule> {
    vec![tunnel_rule(), named(rule("", "configmaps", READ), &[&front_proxy_key().name])]
}

/// What an agent needs on its own cluster.
pub fn agent_rules() -> Vec<PolicyRule> {
    vec![rule("", "users groups", &["impersonate"])]
}
