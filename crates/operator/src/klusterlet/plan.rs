//! Checks a Klusterlet, and decides where its agent runs, with which rights and with which flags.

use kube::ResourceExt;
use towline_api::{
    access,
    credentials::{IDENTITY_ANNOTATION, IdentityKind},
    klusterlet::{AgentWork, ClientRate, Klusterlet, KlusterletSpec},
    names::{self, ADDON_NAMESPACE, OPERATOR_NAMESPACE},
    operator::AuthType,
};

use super::{error::InvalidKlusterlet, flags::AgentFlags, layout::Layout, rights::AgentRights};
use crate::{
    feature_gates::{FeatureGates, KnownGates},
    pod,
};

const RESERVED_NAMESPACES: [&str; 4] =
    ["default", OPERATOR_NAMESPACE, towline_hub::NAMESPACE, ADDON_NAMESPACE];

const REGISTRATION_GATES: KnownGates = KnownGates {
    field: "registrationConfiguration",
    switchable: &["ClusterProperty"],
    always_on: &["ClusterClaim", "AddonManagement", "MultipleHubs"],
    never_on: &["V1beta1CSRAPICompatibility", "NetworkPolicies"],
};
const WORK_GATES: KnownGates = KnownGates {
    field: "workConfiguration",
    switchable: &["RawFeedbackJsonString"],
    always_on: &["ExecutorValidatingCaches"],
    never_on: &[],
};

pub(super) struct Plan<'a> {
    pub(super) spec: &'a KlusterletSpec,
    pub(super) layout: Layout,
    pub(super) rights: AgentRights,
    /// The cluster consents to access from the hub.
    pub(super) has_consent: bool,
    pub(super) gates: FeatureGates,
    pub(super) bootstrap_secrets: Vec<String>,
    pub(super) flags: Vec<String>,
    /// The fields that are set and do nothing.
    pub(super) ignored: Vec<String>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(klusterlet: &'a Klusterlet) -> Result<Self, InvalidKlusterlet> {
        let spec = &klusterlet.spec;
        let layout = Layout::of(klusterlet);
        check_names(&layout)?;
        let mode = &*spec.deploy_option.mode;
        if !layout.is_hosted && !["", "Default", "Singleton"].contains(&mode) {
            return Err(InvalidKlusterlet::Mode(mode.to_owned()));
        }
        if spec.registration_configuration.registration_driver.auth_type != AuthType::Csr {
            return Err(InvalidKlusterlet::AuthType);
        }
        let rights = AgentRights::of(klusterlet)?;
        let mut gates = FeatureGates::default();
        gates.add(&REGISTRATION_GATES, &spec.registration_configuration.feature_gates);
        gates.add(&WORK_GATES, &spec.work_configuration.feature_gates);
        let has_consent = access::is_on(klusterlet, false).ok_or(InvalidKlusterlet::Access)?;
        let mut flags = AgentFlags::new(klusterlet, &layout, &gates)?;
        if has_consent {
            flags.args.push("--access".into());
        }
        let identity = klusterlet.annotations().get(IDENTITY_ANNOTATION).map(|word| word.parse());
        if identity.transpose().map_err(|_| InvalidKlusterlet::Identity)?
            == Some(IdentityKind::Token)
        {
            flags.args.push("--identity=token".into());
        }
        let ignored = [ignored_fields(spec), gates.ignored.clone(), flags.ignored].concat();
        Ok(Self {
            spec,
            layout,
            rights,
            has_consent,
            gates,
            bootstrap_secrets: flags.bootstrap_secrets,
            flags: flags.args,
            ignored,
        })
    }
}

fn check_names(layout: &Layout) -> Result<(), InvalidKlusterlet> {
    if !names::is_dns_label(&layout.name) {
        return Err(InvalidKlusterlet::Name);
    }
    if !layout.managed_namespace.starts_with("open-cluster-management-")
        || !names::is_dns_label(&layout.managed_namespace)
    {
        return Err(InvalidKlusterlet::Namespace);
    }
    for namespace in [&layout.agent_namespace, &layout.managed_namespace] {
        if namespace.starts_with("kube-") || RESERVED_NAMESPACES.contains(&namespace.as_str()) {
            return Err(InvalidKlusterlet::ReservedNamespace(namespace.clone()));
        }
    }
    Ok(())
}

fn ignored_fields(spec: &KlusterletSpec) -> Vec<String> {
    let registration = &spec.registration_configuration;
    let work = &spec.work_configuration;
    let unset = AgentWork::default();
    let fields = [
        ("imagePullSpec", !spec.image_pull_spec.is_empty()),
        ("registrationImagePullSpec", !spec.registration_image_pull_spec.is_empty()),
        ("workImagePullSpec", !spec.work_image_pull_spec.is_empty()),
        (
            "externalServerURLs[].caBundle",
            spec.external_server_urls.iter().any(|url| !url.ca_bundle.is_empty()),
        ),
        (
            "registrationConfiguration.registrationDriver.awsIrsa",
            !registration.registration_driver.aws_irsa.0.is_empty(),
        ),
        (
            "registrationConfiguration.kubeAPIQPS and kubeAPIBurst",
            registration.rate != ClientRate::default(),
        ),
        ("workConfiguration.kubeAPIQPS and kubeAPIBurst", work.rate != ClientRate::default()),
        (
            "workConfiguration.hubKubeAPIQPS and hubKubeAPIBurst",
            work.hub_qps != unset.hub_qps || work.hub_burst != unset.hub_burst,
        ),
    ];
    let set = fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned());
    set.chain(pod::ignored_resource_field(&spec.resource_requirement)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const USUAL_FLAGS: [&str; 3] = [
        "--namespace=open-cluster-management-agent",
        "--sync-cluster-metadata",
        "--work-agent-id=klusterlet-k",
    ];

    fn klusterlet(name: &str, spec: Value) -> Klusterlet {
        Klusterlet::new(name, serde_json::from_value(spec).unwrap())
    }

    fn registration(fields: Value) -> Value {
        json!({"registrationConfiguration": fields})
    }

    #[test]
    fn an_empty_spec_sets_nothing_but_the_agents_place() {
        let klusterlet = klusterlet("k", json!({}));
        let plan = Plan::new(&klusterlet).unwrap();
        assert_eq!(plan.flags, USUAL_FLAGS);
        assert_eq!(plan.bootstrap_secrets, [names::BOOTSTRAP_SECRET]);
        assert!(plan.ignored.is_empty());
    }

    #[test]
    fn a_field_becomes_its_flag() {
        let gate = json!([{"feature": "ClusterProperty", "mode": "Enable"}]);
        let cases = [
            (json!({"clusterName": "shop"}), "--cluster-name=shop"),
            (registration(json!({"clusterLabels": {"zone": "a"}})), "--cluster-labels=zone=a"),
            (
                registration(
                    json!({"clusterAnnotations": {"agent.open-cluster-management.io/a": "1,2"}}),
                ),
                "--cluster-annotations=\"agent.open-cluster-management.io/a=1,2\"",
            ),
            (
                registration(json!({"clientCertExpirationSeconds": 600})),
                "--client-cert-expiration-seconds=600",
            ),
            (registration(json!({"featureGates": gate})), "--feature-gates=ClusterProperty=true"),
            (
                json!({"workConfiguration": {"statusSyncInterval": "1ms"}}),
                "--status-sync-interval=1s",
            ),
        ];
        for (spec, flag) in cases {
            let mut flags = Plan::new(&klusterlet("k", spec)).unwrap().flags;
            flags.retain(|flag| !USUAL_FLAGS.contains(&flag.as_str()));
            assert_eq!(flags, [flag]);
        }
    }

    #[test]
    fn what_would_crash_the_agent_or_does_nothing_is_left_out_and_named() {
        let annotation = |key: &str| registration(json!({"clusterAnnotations": {key: "1"}}));
        let cases = [
            (annotation("agent.open-cluster-management.io.evil/a"), "its key must start with"),
            (annotation("agent.open-cluster-management.io/a b"), "not a valid key"),
            (registration(json!({"clusterLabels": {"zone": "a b"}})), "cluster label \"zone\""),
            (registration(json!({"clientCertExpirationSeconds": 60})), "Kubernetes takes 600"),
            (registration(json!({"bootstrapKubeConfigs": {"type": "LocalSecrets"}})), "needs both"),
            (json!({"externalServerURLs": [{"url": "http://a"}]}), "externalServerURLs[0]"),
            (json!({"workImagePullSpec": "example.com/work"}), "workImagePullSpec"),
        ];
        for (spec, cause) in cases {
            let klusterlet = klusterlet("k", spec);
            let plan = Plan::new(&klusterlet).unwrap();
            assert_eq!(plan.flags, USUAL_FLAGS);
            assert_eq!(plan.ignored.len(), 1, "{:?}", plan.ignored);
            assert!(plan.ignored[0].contains(cause), "{:?}", plan.ignored);
        }
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused_with_its_cause() {
        let secrets = json!({"localSecretsConfig": {"kubeConfigSecrets": [{"name": "A"}]}});
        let large = json!({"a": "x".repeat(61 * 1024)});
        let cases = [
            ("a.b", json!({}), "its name must be"),
            ("kube-system", json!({"deployOption": {"mode": "Hosted"}}), "namespace of its own"),
            ("k", json!({"namespace": "open-cluster-management-hub"}), "namespace of its own"),
            ("k", json!({"namespace": "production"}), "starts with"),
            ("k", json!({"deployOption": {"mode": "hosted"}}), "is not Default"),
            ("k", json!({"clusterName": "default"}), "reserved"),
            ("k", registration(json!({"bootstrapKubeConfigs": secrets})), "name of a Secret"),
            ("k", registration(json!({"clusterAnnotations": large})), "60 KiB each, or 200 KiB"),
            ("k", json!({"workConfiguration": {"statusSyncInterval": "soon"}}), "not a duration"),
        ];
        for (name, spec, cause) in cases {
            let error = Plan::new(&klusterlet(name, spec)).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
