//! Where the new API server is reached from outside its host's pods.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::karmada::ServiceType;
use towline_connect::{Endpoint, ServerUrl};
use towline_control::json;

use super::plan;

pub(super) const PORT: u16 = 5443;
const MAX_FORMER_HOSTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
    /// Its latest hosts before this one. They may still lead there, and agents have joined by them.
    #[serde(default)]
    former: Vec<String>,
}

impl Address {
    pub(super) fn new(host: &str, port: u16) -> Self {
        Self { host: host.to_owned(), port, former: Vec::new() }
    }

    pub(super) fn url(&self) -> Result<ServerUrl, String> {
        let endpoint = Endpoint { host: self.host.clone(), port: self.port };
        format!("https://{endpoint}").parse().map_err(|problem| format!("{endpoint} {problem}"))
    }

    pub(super) fn hosts(self) -> impl Iterator<Item = String> {
        [self.host].into_iter().chain(self.former)
    }
}

#[derive(PartialEq)]
pub(super) struct NodeOutline {
    /// Internal ones first.
    addresses: Vec<String>,
    is_ready: bool,
    is_control_plane: bool,
}

impl NodeOutline {
    pub(super) fn of(node: Value) -> Option<Self> {
        let of_type = |type_| {
            json::items(&node["status"]["addresses"])
                .iter()
                .filter(move |entry| entry["type"] == type_)
        };
        let addresses = ["InternalIP", "ExternalIP"].into_iter().flat_map(of_type);
        Some(Self {
            addresses: addresses
                .filter_map(|entry| plan::host("", entry["address"].as_str()?).ok())
                .collect(),
            is_ready: json::items(&node["status"]["conditions"])
                .iter()
                .any(|c| c["type"] == "Ready" && c["status"] == "True"),
            is_control_plane: json::label(&node, "node-role.kubernetes.io/control-plane").is_some(),
        })
    }
}

/// What an address is chosen from.
pub(super) struct Choices<'a> {
    pub(super) type_: ServiceType,
    pub(super) service: &'a Value,
    pub(super) nodes: Vec<&'a NodeOutline>,
    pub(super) stated: Option<&'a str>,
    /// The Service's name, for an operator that runs beside it.
    pub(super) name_in_host: Option<String>,
    /// That of the host's own API server, which the operator is known to reach.
    pub(super) known_host: &'a str,
    pub(super) present: Option<Address>,
}

impl Choices<'_> {
    /// Or what it is waiting for.
    pub(super) fn choose(&self) -> Result<Address, &'static str> {
        let spec = &self.service["spec"];
        let port = match self.type_ {
            ServiceType::NodePort => spec["ports"][0]["nodePort"]
                .as_u64()
                .and_then(|port| port.try_into().ok())
                .ok_or("its Service to get a node port")?,
            _ => PORT,
        };
        let text = |value: &Value| plan::host("", value.as_str()?).ok();
        let host = match (self.stated, self.type_) {
            (Some(host), _) => host.to_owned(),
            // A proxy that reaches a Service may well not know its name.
            (None, ServiceType::ClusterIp) => self
                .name_in_host
                .clone()
                .or(text(&spec["clusterIP"]))
                .ok_or("its Service to get an address")?,
            (None, ServiceType::LoadBalancer) => {
                let entries =
                    json::items(&self.service["status"]["loadBalancer"]["ingress"]).iter();
                let hosts: Vec<_> = entries
                    .filter_map(|entry| text(&entry["hostname"]).or(text(&entry["ip"])))
                    .collect();
                let present = self
                    .present
                    .iter()
                    .map(|present| &present.host)
                    .find(|host| hosts.contains(host));
                present
                    .or(hosts.first())
                    .cloned()
                    .ok_or("its Service's load balancer to get an address")?
            }
            (None, ServiceType::NodePort) => {
                self.node_address().ok_or("the host to have a node with an address")?
            }
        };
        let former = self
            .present
            .clone()
            .into_iter()
            .flat_map(Address::hosts)
            .filter(|former| *former != host);
        Ok(Address { former: former.take(MAX_FORMER_HOSTS).collect(), host, port })
    }

    /// Stays on its node for as long as that is no worse than any other.
    fn node_address(&self) -> Option<String> {
        let present = self.present.as_ref().map_or("", |present| &present.host);
        let all = self
            .nodes
            .iter()
            .flat_map(|node| node.addresses.iter().map(move |address| (node, address)));
        let best = all.min_by_key(|(node, address)| {
            (
                !node.is_ready,
                *address != present,
                *address != self.known_host,
                !node.is_control_plane,
            )
        });
        best.map(|(_, address)| address.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn choices(type_: ServiceType, service: &Value) -> Choices<'_> {
        Choices {
            type_,
            service,
            nodes: Vec::new(),
            stated: None,
            name_in_host: None,
            known_host: "host",
            present: None,
        }
    }

    fn url(choices: &Choices<'_>) -> String {
        choices.choose().unwrap().url().unwrap().to_string()
    }

    #[test]
    fn each_type_of_service_has_its_address() {
        let ingress = json!([{}, {"ip": "192.0.2.1", "hostname": "LB.example"}]);
        let service = json!({"spec": {"clusterIP": "fd00:0::1", "ports": [{"nodePort": 30001}]}, "status": {"loadBalancer": {"ingress": ingress}}});
        assert_eq!(url(&choices(ServiceType::ClusterIp, &service)), "https://[fd00::1]:5443");
        assert_eq!(
            url(&Choices {
                name_in_host: Some("a.b.svc".into()),
                ..choices(ServiceType::ClusterIp, &service)
            }),
            "https://a.b.svc:5443"
        );
        assert_eq!(url(&choices(ServiceType::LoadBalancer, &service)), "https://lb.example:5443");
        assert_eq!(
            url(&Choices { stated: Some("vip"), ..choices(ServiceType::NodePort, &service) }),
            "https://vip:30001"
        );
        assert!(
            choices(ServiceType::LoadBalancer, &json!({}))
                .choose()
                .unwrap_err()
                .contains("load balancer")
        );
    }

    #[test]
    fn a_node_is_left_only_when_it_fails_and_its_address_stays_valid() {
        let node = |address: &str, is_ready, is_control_plane| NodeOutline {
            addresses: vec![address.into()],
            is_ready,
            is_control_plane,
        };
        let service = json!({"spec": {"ports": [{"nodePort": 1}]}});
        let hosts = |nodes: &[NodeOutline], present: &str| {
            let choices = Choices {
                nodes: nodes.iter().collect(),
                present: Some(Address::new(present, 1)),
                ..choices(ServiceType::NodePort, &service)
            };
            choices.choose().unwrap().hosts().collect::<Vec<_>>()
        };
        assert_eq!(hosts(&[node("a", true, false), node("b", true, true)], "gone"), ["b", "gone"]);
        assert_eq!(
            hosts(&[node("b", true, true), node("host", true, false)], "gone"),
            ["host", "gone"]
        );
        assert_eq!(hosts(&[node("a", true, false), node("b", true, true)], "a"), ["a"]);
        assert_eq!(hosts(&[node("a", false, false), node("b", true, true)], "a"), ["b", "a"]);
        assert_eq!(hosts(&[node("b", false, true), node("a", false, false)], "a"), ["a"]);
    }
}
