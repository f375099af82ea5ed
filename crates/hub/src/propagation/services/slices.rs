//! Makes EndpointSlices of what a provider reports. The provider chooses addresses and port numbers
//! and nothing else, so it cannot reach into another Service, or spoil a slice for other providers.

use std::{collections::BTreeMap, net::IpAddr};

use serde_json::{Value, json};
use towline_api::{
    multi_cluster_service::SLICE_MANAGER,
    names,
    query::{Endpoint, EndpointGroup, EndpointPort},
};
use towline_control::{Key, json};

/// More different sets of ports than this would mean as many versions of the pods at once.
const MAX_SLICES: usize = 8;

pub(in crate::propagation) struct Slices {
    pub(super) manifests: Vec<Value>,
    pub(in crate::propagation) endpoints: usize,
    /// The endpoints that are invalid or over the limit.
    pub(super) left_out: usize,
}

/// `service` is the hub's. It takes at most `most` endpoints.
pub(super) fn of_provider(
    service: &Value,
    provider: &str,
    groups: &[EndpointGroup],
    most: usize,
) -> Slices {
    let mut by_shape = BTreeMap::<_, Vec<Value>>::new();
    let mut endpoints = 0;
    for group in groups {
        let ports = ports(service, &group.ports);
        for (family, endpoint) in group.endpoints.iter().filter_map(endpoint) {
            let shape = (family, ports.clone());
            if endpoints < most && (by_shape.len() < MAX_SLICES || by_shape.contains_key(&shape)) {
                by_shape.entry(shape).or_default().push(endpoint);
                endpoints += 1;
            }
        }
    }
    let reported: usize = groups.iter().map(|group| group.endpoints.len()).sum();
    let slice = |((family, ports), endpoints): ((&str, Ports), Vec<Value>)| {
        let Key { namespace, name } = Key::of_json(service);
        let digest = json::digest(&json!([name, provider, family, ports]));
        let ports = ports.iter().map(
            |(name, (protocol, port))| json!({ "name": name, "protocol": protocol, "port": port }),
        );
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "namespace": namespace,
                "name": format!("{provider}-{name}-{digest:.10}"),
                "labels": { "kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": SLICE_MANAGER },
                "annotations": { "endpointslice.karmada.io/provision-cluster": provider },
            },
            "addressType": family,
            "ports": Vec::from_iter(ports),
            "endpoints": endpoints,
        })
    };
    Slices {
        manifests: by_shape.into_iter().map(slice).collect(),
        endpoints,
        left_out: reported - endpoints,
    }
}

/// The protocol and the number, by name.
type Ports = BTreeMap<String, (String, u16)>;

/// Only those that the Service has.
fn ports(service: &Value, reported: &[EndpointPort]) -> Ports {
    let port = |own: &Value| {
        let name = own["name"].as_str().unwrap_or_default();
        let number = reported
            .iter()
            .find(|port| port.name == name)?
            .port
            .try_into()
            .ok()
            .filter(|it| *it > 0)?;
        Some((name.to_owned(), (own["protocol"].as_str().unwrap_or("TCP").to_owned(), number)))
    };
    json::items(&service["spec"]["ports"]).iter().filter_map(port).collect()
}

/// With its address type. An address that means something else on each machine is refused.
fn endpoint(reported: &Endpoint) -> Option<(&'static str, Value)> {
    let address = reported.address.parse::<IpAddr>().ok()?.to_canonical();
    let (family, is_link_local) = match address {
        IpAddr::V4(address) => ("IPv4", address.is_link_local() || address.is_broadcast()),
        IpAddr::V6(address) => ("IPv6", address.is_unicast_link_local()),
    };
    if is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast()
    {
        return None;
    }
    let Endpoint { serving, terminating, hostname, .. } = reported;
    let conditions = json!({ "ready": *serving && !terminating, "serving": serving, "terminating": terminating });
    let mut endpoint = json!({ "addresses": [address.to_string()], "conditions": conditions });
    if names::is_dns_label(hostname) {
        endpoint["hostname"] = hostname.as_str().into();
    }
    Some((family, endpoint))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_provider_chooses_only_routable_addresses_and_the_numbers_of_the_services_ports() {
        let service = json!({"metadata": {"namespace": "n", "name": "web"}, "spec": {"ports": [{"name": "dns", "protocol": "UDP"}, {"name": "http"}]}});
        let addresses = [
            "10.0.0.1",
            "fd00::1",
            "127.0.0.1",
            "::ffff:127.0.0.1",
            "169.254.0.1",
            "0.0.0.0",
            "a.example",
            "10.0.0.2",
        ];
        let endpoints = addresses
            .map(|address| json!({"address": address, "serving": true, "hostname": "No Label"}));
        let ports = json!([{"name": "dns", "port": 5353}, {"name": "http", "port": 70000}, {"name": "other", "port": 22}]);
        let groups: Vec<_> = from_value(json!([{"ports": ports, "endpoints": endpoints}])).unwrap();
        let slices = of_provider(&service, "edge", &groups, 2);
        assert_eq!([slices.endpoints, slices.left_out], [2, 6]);
        let outline =
            |slice: &Value| json!([slice["addressType"], slice["ports"], slice["endpoints"]]);
        let expected = |family, address| {
            let conditions = json!({"ready": true, "serving": true, "terminating": false});
            json!([family, [{"name": "dns", "protocol": "UDP", "port": 5353}], [{"addresses": [address], "conditions": conditions}]])
        };
        let found: Vec<_> = slices.manifests.iter().map(outline).collect();
        assert_eq!(found, [expected("IPv4", "10.0.0.1"), expected("IPv6", "fd00::1")]);
    }
}
