//! Checks a `Karmada` resource, and works out its names, its hosts and which of its fields do nothing.

use jiff::SignedDuration;
use kube::ResourceExt;
use towline_api::{
    access, duration,
    karmada::{
        ADDRESS_ANNOTATION, ApiServer, Etcd, Karmada, KarmadaSpec, LIFETIME_ANNOTATION, LocalEtcd,
        ServiceType,
    },
    names::{is_dns_label, is_qualified_name},
    operator::IMAGE_ANNOTATION,
};
use towline_connect::ServerUrl;

use super::{
    error::InvalidKarmada,
    etcd_layout::EtcdLayout,
    names::{Names, normalize_host},
};

/// A StatefulSet's pods get a label of its name and 11 more characters.
const MAX_PREFIX_CHARS: usize = 47;
const SHORTEST_LIFETIME: SignedDuration = SignedDuration::from_secs(60);
const LONGEST_LIFETIME: SignedDuration = SignedDuration::from_hours(100 * 365 * 24);
const MAX_ETCD_MEMBERS: i32 = 7;

pub(super) struct Plan<'a> {
    pub(super) names: Names,
    pub(super) spec: &'a KarmadaSpec,
    /// It has the defaults if etcd is external.
    pub(super) etcd: LocalEtcd,
    /// The lifetime of each certificate but the authorities'.
    pub(super) lifetime: SignedDuration,
    /// The API server's host, if the annotation names one.
    pub(super) address: Option<String>,
    /// It is `None` if the hub serves access.
    pub(super) without_access: Option<NoAccess>,
    // These are the user's extra hosts for each certificate.
    pub(super) api_server_hosts: Vec<String>,
    pub(super) etcd_server_hosts: Vec<String>,
    pub(super) etcd_peer_hosts: Vec<String>,
}

/// Why a control plane has no access API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NoAccess {
    TurnedOff,
    /// Its own image may be from before there was access, and would refuse the flags.
    OwnImage,
    /// With this flag, the API server does not follow an ExternalName.
    AggregatorRouting,
    NoReplicas,
}

impl<'a> Plan<'a> {
    pub(super) fn new(karmada: &'a Karmada) -> Result<Self, InvalidKarmada> {
        let names = Names::of(karmada);
        let spec = &karmada.spec;
        let api_server = &spec.components.api_server;
        check_names(&names)?;
        check_etcd(&spec.components.etcd)?;
        check_api_server(api_server)?;
        let etcd = spec.components.etcd.local.clone().unwrap_or_default();
        Ok(Self {
            address: annotated_address(karmada)?,
            api_server_hosts: hosts("karmadaAPIServer.certSANs", &api_server.cert_sans)?,
            etcd_server_hosts: hosts("etcd.local.serverCertSANs", &etcd.server_cert_sans)?,
            etcd_peer_hosts: hosts("etcd.local.peerCertSANs", &etcd.peer_cert_sans)?,
            lifetime: lifetime(karmada)?,
            without_access: without_access(karmada)?,
            names,
            spec,
            etcd,
        })
    }

    /// What the spec asks for, which may not be what the control plane has. Its volume may be unset.
    pub(super) fn requested_etcd_layout(&self) -> EtcdLayout {
        if self.spec.components.etcd.external.is_some() {
            return EtcdLayout::External;
        }
        let members = self.etcd.pods.replicas.unwrap_or(1);
        EtcdLayout::Local { members, volume: self.etcd.volume_data.clone() }
    }

    pub(super) fn service_subnet(&self) -> &str {
        match self.spec.components.api_server.service_subnet.as_str() {
            "" => "10.96.0.0/12",
            subnet => subnet,
        }
    }

    /// The fields that are set and do nothing. Building the components can find more.
    pub(super) fn ignored_fields(&self) -> Vec<String> {
        let spec = self.spec;
        let components = &spec.components;
        let hub = &components.karmada_controller_manager;
        let api_server = &components.api_server;
        let has_load_balancer = api_server.service_type == ServiceType::LoadBalancer;
        let fields = [
            (
                "karmadaControllerManager's image (Towline's hub replaces it)",
                !hub.pods.image_repository.is_empty() || !hub.pods.image_tag.is_empty(),
            ),
            ("karmadaControllerManager.extraArgs", !hub.flags.extra_args.is_empty()),
            ("karmadaScheduler (the hub replaces it)", components.karmada_scheduler.is_some()),
            (
                "karmadaWebhook (admission policies replace it)",
                components.karmada_webhook.is_some(),
            ),
            (
                "karmadaAggregatedAPIServer (ManagedClusters replace its Clusters)",
                components.karmada_aggregated_api_server.is_some(),
            ),
            ("karmadaDescheduler (not supported)", components.karmada_descheduler.is_some()),
            ("karmadaMetricsAdapter (not supported)", components.karmada_metrics_adapter.is_some()),
            ("karmadaSearch (not supported)", components.karmada_search.is_some()),
            ("crdTarball (the CRDs come from Towline itself)", !spec.crd_tarball.0.is_empty()),
            (
                "hostCluster.apiEndpoint (the kubeconfig names the server)",
                !spec.host_cluster.api_endpoint.is_empty(),
            ),
            (
                "karmadaAPIServer.loadBalancerClass (it needs serviceType: LoadBalancer)",
                !has_load_balancer && !api_server.load_balancer_class.is_empty(),
            ),
        ];
        fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned()).collect()
    }
}

fn check_names(names: &Names) -> Result<(), InvalidKarmada> {
    let prefix = &names.prefix;
    if prefix.len() > MAX_PREFIX_CHARS
        || !is_dns_label(prefix)
        || prefix.starts_with(|c: char| c.is_ascii_digit())
    {
        return Err(InvalidKarmada::Name { prefix: prefix.clone(), max_chars: MAX_PREFIX_CHARS });
    }
    if !names.domain.split('.').all(is_dns_label) {
        return Err(InvalidKarmada::DnsDomain);
    }
    Ok(())
}

fn check_etcd(etcd: &Etcd) -> Result<(), InvalidKarmada> {
    if etcd.local.is_some() && etcd.external.is_some() {
        return Err(InvalidKarmada::EtcdLocalAndExternal);
    }
    if let Some(external) = &etcd.external {
        let is_url = |url: &String| {
            url.contains("://") && !url.contains(',') && url.parse::<ServerUrl>().is_ok()
        };
        if external.endpoints.is_empty() || !external.endpoints.iter().all(is_url) {
            return Err(InvalidKarmada::EtcdEndpoints);
        }
        if external.secret_ref.name.is_empty() {
            return Err(InvalidKarmada::EtcdSecretName);
        }
    }
    if let Some(local) = &etcd.local {
        if !(1..=MAX_ETCD_MEMBERS).contains(&local.pods.replicas.unwrap_or(1)) {
            return Err(InvalidKarmada::EtcdReplicas { max: MAX_ETCD_MEMBERS });
        }
        let data = &local.volume_data;
        let volumes = [&data.volume_claim, &data.host_path, &data.empty_dir];
        if volumes.iter().filter(|volume| volume.is_some()).count() > 1 {
            return Err(InvalidKarmada::SeveralEtcdVolumes);
        }
    }
    Ok(())
}

fn check_api_server(api_server: &ApiServer) -> Result<(), InvalidKarmada> {
    let class = &api_server.load_balancer_class;
    if !class.is_empty() && !is_qualified_name(class) {
        return Err(InvalidKarmada::LoadBalancerClass);
    }
    for subnet in api_server.service_subnet.split(',') {
        if !subnet.is_empty() && subnet.parse::<ipnet::IpNet>().is_err() {
            return Err(InvalidKarmada::ServiceSubnet);
        }
    }
    Ok(())
}

fn without_access(karmada: &Karmada) -> Result<Option<NoAccess>, InvalidKarmada> {
    let components = &karmada.spec.components;
    let routes_to_endpoints = components.api_server.flags.extra_args.iter().any(|(name, value)| {
        let is_off = ["false", "f", "0"].contains(&&*value.to_ascii_lowercase());
        name.trim_start_matches('-').replace('_', "-") == "enable-aggregator-routing" && !is_off
    });
    let image = karmada.annotations().get(IMAGE_ANNOTATION);
    let has_own_image = image.is_some_and(|image| !image.trim().is_empty());
    Ok(if !access::is_on(karmada, true).ok_or(InvalidKarmada::Access)? {
        Some(NoAccess::TurnedOff)
    } else if has_own_image && access::is_on(karmada, false) == Some(false) {
        Some(NoAccess::OwnImage)
    } else if routes_to_endpoints {
        Some(NoAccess::AggregatorRouting)
    } else if components.karmada_controller_manager.pods.replicas == Some(0) {
        Some(NoAccess::NoReplicas)
    } else {
        None
    })
}

fn annotated_address(karmada: &Karmada) -> Result<Option<String>, InvalidKarmada> {
    let Some(text) = karmada.annotations().get(ADDRESS_ANNOTATION) else { return Ok(None) };
    let address = host(ADDRESS_ANNOTATION, text)?;
    if address.starts_with('*') {
        return Err(InvalidKarmada::WildcardAddress);
    }
    Ok(Some(address))
}

fn hosts(field: &'static str, given: &[String]) -> Result<Vec<String>, InvalidKarmada> {
    given.iter().map(|text| host(field, text)).collect()
}

fn host(field: &'static str, text: &str) -> Result<String, InvalidKarmada> {
    normalize_host(text).ok_or_else(|| InvalidKarmada::Host { field, text: text.to_owned() })
}

fn lifetime(karmada: &Karmada) -> Result<SignedDuration, InvalidKarmada> {
    let days = karmada.spec.custom_certificate.leaf_cert_validity_days.unwrap_or(365);
    let lifetime = match karmada.annotations().get(LIFETIME_ANNOTATION) {
        Some(text) => duration::parse(text.trim()).and_then(|lifetime| lifetime.try_into().ok()),
        None => Some(SignedDuration::from_hours(i64::from(days) * 24)),
    };
    lifetime
        .filter(|lifetime| (SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(lifetime))
        .ok_or(InvalidKarmada::Lifetime)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::control_plane::names::tests::karmada;

    #[test]
    fn a_hub_with_its_own_image_gets_the_flags_for_access_only_on_request() {
        let mut karmada = annotated(IMAGE_ANNOTATION, "towline:old");
        assert_eq!(without_access(&karmada).unwrap(), Some(NoAccess::OwnImage));
        karmada.annotations_mut().insert(access::ACCESS_ANNOTATION.into(), "true".into());
        assert_eq!(without_access(&karmada).unwrap(), None);
    }

    fn with_etcd(etcd: Value) -> Karmada {
        karmada("a", json!({"components": {"etcd": etcd}}))
    }

    fn with_api_server(api_server: Value) -> Karmada {
        karmada("a", json!({"components": {"karmadaAPIServer": api_server}}))
    }

    fn annotated(key: &str, value: &str) -> Karmada {
        let mut karmada = karmada("a", json!({}));
        karmada.annotations_mut().insert(key.into(), value.into());
        karmada
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused_with_its_field() {
        let external = |endpoints: &[&str], secret: &str| json!({"endpoints": endpoints, "secretRef": {"name": secret}});
        let cases = [
            (karmada("1st", json!({})), "start with a letter"),
            (
                karmada("a", json!({"hostCluster": {"networking": {"dnsDomain": "a b"}}})),
                "dnsDomain",
            ),
            (
                with_etcd(json!({"local": {}, "external": external(&["https://a"], "s")})),
                "not both",
            ),
            (with_etcd(json!({"external": external(&[], "s")})), "endpoints"),
            (with_etcd(json!({"external": external(&["https://a"], "")})), "secretRef"),
            (with_etcd(json!({"local": {"replicas": 0}})), "replicas"),
            (
                with_etcd(json!({"local": {"volumeData": {"emptyDir": {}, "hostPath": {}}}})),
                "only one",
            ),
            (with_api_server(json!({"loadBalancerClass": "a b"})), "loadBalancerClass"),
            (with_api_server(json!({"serviceSubnet": "10.0.0.0"})), "serviceSubnet"),
            (with_api_server(json!({"certSANs": ["a:1"]})), "\"a:1\" in karmadaAPIServer.certSANs"),
            (annotated(ADDRESS_ANNOTATION, "*.example"), "wildcard"),
            (annotated(LIFETIME_ANNOTATION, "59s"), "a minute"),
            (
                karmada("a", json!({"customCertificate": {"leafCertValidityDays": i32::MAX}})),
                "100 years",
            ),
        ];
        for (karmada, cause) in cases {
            let error = Plan::new(&karmada).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn a_field_that_does_nothing_is_named() {
        let balanced = json!({"serviceType": "LoadBalancer", "loadBalancerClass": "example.com/x"});
        let cases = [
            (karmada("a", json!({})), vec![]),
            (with_api_server(balanced), vec![]),
            (
                with_api_server(json!({"loadBalancerClass": "example.com/x"})),
                vec!["karmadaAPIServer.loadBalancerClass (it needs serviceType: LoadBalancer)"],
            ),
            (
                karmada("a", json!({"components": {"karmadaSearch": {}}})),
                vec!["karmadaSearch (not supported)"],
            ),
        ];
        for (karmada, ignored) in cases {
            assert_eq!(Plan::new(&karmada).unwrap().ignored_fields(), ignored);
        }
    }
}
