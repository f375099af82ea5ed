//! A `Karmada` resource, checked: its names, its hosts, and what in it does nothing.

use std::net::IpAddr;

use jiff::SignedDuration;
use kube::ResourceExt;
use towline_api::{
    duration,
    karmada::{
        ADDRESS_ANNOTATION, Karmada, KarmadaSpec, LIFETIME_ANNOTATION, LocalEtcd, SecretRef,
        ServiceType,
    },
    names,
};
use towline_connect::ServerUrl;
use towline_control::Key;

/// A StatefulSet's pods get a label of its name and 11 more characters.
const MAX_PREFIX_CHARS: usize = 47;
const SHORTEST_LIFETIME: SignedDuration = SignedDuration::from_secs(60);
const LONGEST_LIFETIME: SignedDuration = SignedDuration::from_hours(100 * 365 * 24);
pub(super) const MAX_ETCD_MEMBERS: i32 = 7;

/// Where a control plane's objects are, under Karmada's names.
#[derive(Clone)]
pub(super) struct Names {
    pub(super) instance: String,
    pub(super) namespace: String,
    prefix: String,
    pub(super) domain: String,
}

impl Names {
    pub(super) fn of(karmada: &Karmada) -> Self {
        let (instance, domain) =
            (karmada.name_any(), karmada.spec.host_cluster.networking.dns_domain.trim_matches('.'));
        Self {
            prefix: if instance.contains("karmada") {
                instance.clone()
            } else {
                format!("{instance}-karmada")
            },
            namespace: karmada.namespace().unwrap_or_default(),
            domain: if domain.is_empty() { "cluster.local" } else { domain }.to_ascii_lowercase(),
            instance,
        }
    }

    pub(super) fn key(&self, suffix: &str) -> Key {
        Key::new(&self.namespace, &format!("{}-{suffix}", self.prefix))
    }

    /// A Service's name inside the host.
    pub(super) fn host(&self, service: &str) -> String {
        format!("{}.{}.svc.{}", self.key(service).name, self.namespace, self.domain)
    }

    /// Nothing if the reference names no Secret.
    pub(super) fn referred(&self, reference: &SecretRef) -> Option<Key> {
        let namespace =
            if reference.namespace.is_empty() { &self.namespace } else { &reference.namespace };
        (!reference.name.is_empty()).then(|| Key::new(namespace, &reference.name))
    }
}

pub(super) struct Plan<'a> {
    pub(super) names: Names,
    pub(super) spec: &'a KarmadaSpec,
    /// The defaults, if etcd is external.
    pub(super) etcd: LocalEtcd,
    pub(super) lifetime: SignedDuration,
    /// What the annotation says.
    pub(super) address: Option<String>,
    pub(super) api_server_hosts: Vec<String>,
    pub(super) etcd_server_hosts: Vec<String>,
    pub(super) etcd_peer_hosts: Vec<String>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(karmada: &'a Karmada) -> Result<Self, String> {
        let (names, spec) = (Names::of(karmada), &karmada.spec);
        let prefix = &names.prefix;
        if prefix.len() > MAX_PREFIX_CHARS
            || !names::is_dns_label(prefix)
            || prefix.starts_with(|c: char| c.is_ascii_digit())
        {
            return Err(format!(
                "its Services would be named {prefix}-…, which must start with a letter, hold no dot and be at most {MAX_PREFIX_CHARS} characters"
            ));
        }
        if !names.domain.split('.').all(names::is_dns_label) {
            return Err("hostCluster.networking.dnsDomain is not a domain".into());
        }
        check_etcd(spec)?;
        let (api_server, etcd) =
            (&spec.components.api_server, spec.components.etcd.local.clone().unwrap_or_default());
        if !api_server.load_balancer_class.is_empty()
            && !names::is_qualified_name(&api_server.load_balancer_class)
        {
            return Err("karmadaAPIServer.loadBalancerClass is not a name such as internal or example.com/internal".into());
        }
        if api_server
            .service_subnet
            .split(',')
            .any(|subnet| !subnet.is_empty() && subnet.parse::<ipnet::IpNet>().is_err())
        {
            return Err("karmadaAPIServer.serviceSubnet is not a range such as 10.96.0.0/12".into());
        }
        let hosts = |field, given: &[String]| {
            given.iter().map(|text| host(field, text)).collect::<Result<Vec<_>, _>>()
        };
        let address = karmada
            .annotations()
            .get(ADDRESS_ANNOTATION)
            .map(|text| host(ADDRESS_ANNOTATION, text))
            .transpose()?;
        if address.as_ref().is_some_and(|address| address.starts_with('*')) {
            return Err(format!("{ADDRESS_ANNOTATION} cannot be a wildcard"));
        }
        Ok(Self {
            api_server_hosts: hosts("karmadaAPIServer.certSANs", &api_server.cert_sans)?,
            etcd_server_hosts: hosts("etcd.local.serverCertSANs", &etcd.server_cert_sans)?,
            etcd_peer_hosts: hosts("etcd.local.peerCertSANs", &etcd.peer_cert_sans)?,
            lifetime: lifetime(karmada)?,
            address,
            names,
            spec,
            etcd,
        })
    }

    /// Those that the objects' own builders don't name.
    pub(super) fn ignored(&self) -> Vec<String> {
        let (spec, parts) = (self.spec, &self.spec.components);
        let (hub, api_server) = (&parts.karmada_controller_manager, &parts.api_server);
        let is_balanced = api_server.service_type == ServiceType::LoadBalancer;
        let fields = [
            (
                "karmadaControllerManager's image (Towline's hub replaces it)",
                !hub.pods.image_repository.is_empty() || !hub.pods.image_tag.is_empty(),
            ),
            ("karmadaControllerManager.extraArgs", !hub.flags.extra_args.is_empty()),
            ("karmadaScheduler (the hub replaces it)", parts.karmada_scheduler.is_some()),
            ("karmadaWebhook (admission policies replace it)", parts.karmada_webhook.is_some()),
            (
                "karmadaAggregatedAPIServer (ManagedClusters replace its Clusters)",
                parts.karmada_aggregated_api_server.is_some(),
            ),
            ("karmadaDescheduler (not supported)", parts.karmada_descheduler.is_some()),
            ("karmadaMetricsAdapter (not supported)", parts.karmada_metrics_adapter.is_some()),
            ("karmadaSearch (not supported)", parts.karmada_search.is_some()),
            ("crdTarball (the CRDs come from Towline itself)", !spec.crd_tarball.0.is_empty()),
            (
                "hostCluster.apiEndpoint (the kubeconfig names the server)",
                !spec.host_cluster.api_endpoint.is_empty(),
            ),
            (
                "karmadaAPIServer.loadBalancerClass (it needs serviceType: LoadBalancer)",
                !is_balanced && !api_server.load_balancer_class.is_empty(),
            ),
        ];
        fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned()).collect()
    }
}

fn check_etcd(spec: &KarmadaSpec) -> Result<(), String> {
    let etcd = &spec.components.etcd;
    let is_url = |url: &String| {
        url.contains("://") && !url.contains(',') && url.parse::<ServerUrl>().is_ok()
    };
    let problem = match (&etcd.local, &etcd.external) {
        (Some(_), Some(_)) => "etcd is either local or external, not both".into(),
        (_, Some(external))
            if external.endpoints.is_empty() || !external.endpoints.iter().all(is_url) =>
        {
            "etcd.external.endpoints must be URLs such as https://etcd.example.com:2379".into()
        }
        (_, Some(external)) if external.secret_ref.name.is_empty() => {
            "etcd.external.secretRef needs a name".into()
        }
        (Some(local), _) if !(1..=MAX_ETCD_MEMBERS).contains(&local.pods.replicas.unwrap_or(1)) => {
            format!("etcd.local.replicas must be from 1 to {MAX_ETCD_MEMBERS}")
        }
        (Some(LocalEtcd { volume_data: data, .. }), _)
            if [&data.volume_claim, &data.host_path, &data.empty_dir]
                .into_iter()
                .flatten()
                .count()
                > 1 =>
        {
            "etcd.local.volumeData takes only one of volumeClaim, hostPath and emptyDir".into()
        }
        _ => return Ok(()),
    };
    Err(problem)
}

/// An address, a name or a wildcard, in the form that a certificate gives back.
pub(super) fn host(field: &str, text: &str) -> Result<String, String> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_)
            if name.len() <= 253
                && name.strip_prefix("*.").unwrap_or(&name).split('.').all(names::is_dns_label) =>
        {
            Ok(name)
        }
        Err(_) => Err(format!("{text:?} in {field} is neither an address nor a host name")),
    }
}

fn lifetime(karmada: &Karmada) -> Result<SignedDuration, String> {
    let days = karmada.spec.custom_certificate.leaf_cert_validity_days.unwrap_or(365);
    let lifetime = match karmada.annotations().get(LIFETIME_ANNOTATION) {
        Some(text) => duration::parse(text.trim()).and_then(|lifetime| lifetime.try_into().ok()),
        None => Some(SignedDuration::from_hours(i64::from(days) * 24)),
    };
    lifetime
        .filter(|lifetime| (SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(lifetime))
        .ok_or(format!("leafCertValidityDays or {LIFETIME_ANNOTATION} must come to between a minute and 100 years"))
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
            Names::of(&karmada("demo", spec)).host("etcd"),
            "demo-karmada-etcd.ns.svc.corp.example"
        );
        assert_eq!(
            Names::of(&karmada("karmada-demo", json!({}))).key("cert").name,
            "karmada-demo-cert"
        );
    }

    #[test]
    fn a_host_is_normalised_and_never_dropped() {
        for (given, host_) in [
            ("[2001:DB8:0::1]", "2001:db8::1"),
            (" API.example. ", "api.example"),
            ("*.example", "*.example"),
        ] {
            assert_eq!(host("f", given).as_deref(), Ok(host_));
        }
        assert!(["", "a b", "https://a", "a:1", "*"].iter().all(|given| host("f", given).is_err()));
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused_with_its_field() {
        let etcd = |etcd| json!({"components": {"etcd": etcd}});
        let external = json!({"endpoints": ["https://a"], "secretRef": {"name": "s"}});
        for (name, spec, cause) in [
            ("1st", json!({}), "start with a letter"),
            ("a", etcd(json!({"local": {}, "external": external})), "not both"),
            (
                "a",
                etcd(json!({"external": {"endpoints": [], "secretRef": {"name": "s"}}})),
                "endpoints",
            ),
            ("a", etcd(json!({"local": {"replicas": 0}})), "replicas"),
            (
                "a",
                etcd(json!({"local": {"volumeData": {"emptyDir": {}, "hostPath": {}}}})),
                "only one",
            ),
            ("a", json!({"customCertificate": {"leafCertValidityDays": i32::MAX}}), "100 years"),
        ] {
            assert!(Plan::of(&karmada(name, spec)).err().unwrap().contains(cause), "{cause}");
        }
        let class = json!({"components": {"karmadaAPIServer": {"serviceType": "LoadBalancer", "loadBalancerClass": "example.com/x"}}});
        assert!(Plan::of(&karmada("a", class)).unwrap().ignored().is_empty());
    }
}
