//! What a hub's pods need in order to serve access: flags, a port and two Services.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ContainerPort, PodSpec, Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use towline_access::installation::POD_PORT;
use towline_control::{Key, Manifest};

const PORT_NAME: &str = "access";

/// `folder` is where the certificate is mounted, and `peers` the DNS name of [`peers_service`].
pub(crate) fn add_to_pod(pod: &mut PodSpec, folder: &str, peers: &str) {
    let Some(container) = pod.containers.first_mut() else { return };
    container.args.get_or_insert_default().extend([
        format!("--access-listen=:{POD_PORT}"),
        format!("--access-cert-dir={folder}"),
        format!("--access-peers={peers}:{POD_PORT}"),
    ]);
    container.ports.get_or_insert_default().push(ContainerPort {
        name: Some(PORT_NAME.into()),
        container_port: POD_PORT.into(),
        ..ContainerPort::default()
    });
}

/// The API server calls this one.
pub(crate) fn service(key: &Key, selector: &BTreeMap<String, String>) -> Manifest {
    with_port(key, selector, ServiceSpec::default())
}

/// Its name resolves to every replica, also to one that is not ready and still holds tunnels.
pub(crate) fn peers_service(key: &Key, selector: &BTreeMap<String, String>) -> Manifest {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        publish_not_ready_addresses: Some(true),
        ..ServiceSpec::default()
    };
    with_port(key, selector, spec)
}

/// With the port given by name, a pod from before access was turned on is no endpoint.
fn with_port(key: &Key, selector: &BTreeMap<String, String>, spec: ServiceSpec) -> Manifest {
    let port = ServicePort {
        name: Some(PORT_NAME.into()),
        port: POD_PORT.into(),
        target_port: Some(IntOrString::String(PORT_NAME.into())),
        ..ServicePort::default()
    };
    let spec = ServiceSpec {
        type_: Some("ClusterIP".into()),
        selector: Some(selector.clone()),
        ports: Some(vec![port]),
        ..spec
    };
    Manifest::of(&Service { metadata: key.metadata(), spec: Some(spec), status: None })
}
