//! A control plane's own etcd. Its size and its volumes are chosen once: changing either would take
//! a change of membership or a copy of the data, and a mistake in that loses everything.

use k8s_openapi::{
    api::{
        apps::v1::{StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy},
        core::v1::{
            EnvVar, EnvVarSource, ObjectFieldSelector, PersistentVolumeClaim, PodSpec, Probe,
            ServiceSpec, TCPSocketAction, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_api::{
    Condition, Freeform,
    karmada::{Flags, VolumeData},
};
use towline_control::{Key, Manifest};

use super::{
    component::{self, Builder, Component, PKI, Part},
    plan::{Names, Plan},
    store::ETCD_PEER,
};
use crate::pod;

pub(super) const SUFFIX: &str = "etcd";
pub(super) const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
const PROBE_PORT: i32 = 2381;
const VOLUME: &str = "etcd-data";
const DATA: &str = "/var/lib/etcd";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Layout {
    Local { members: i32, volume: VolumeData },
    External,
}

impl Layout {
    /// What the spec asks for. Its volume may be unset.
    pub(super) fn asked(plan: &Plan<'_>) -> Self {
        match plan.spec.components.etcd.external {
            Some(_) => Self::External,
            None => Self::Local {
                members: plan.etcd.pods.replicas.unwrap_or(1),
                volume: plan.etcd.volume_data.clone(),
            },
        }
    }

    pub(super) fn lacks_volume(&self) -> bool {
        matches!(self, Self::Local { volume, .. } if *volume == VolumeData::default())
    }

    pub(super) fn with_default_volume(mut self, has_default_class: bool) -> Self {
        let claim = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "8Gi" } } } });
        match &mut self {
            Self::Local { volume, .. } if has_default_class => {
                volume.volume_claim = claim.as_object().cloned().map(Freeform)
            }
            Self::Local { volume, .. } => volume.empty_dir = Some(Freeform::default()),
            Self::External => {}
        }
        self
    }

    /// Why the spec is not followed, if it asks for another layout than this.
    pub(super) fn refusal(&self, asked: &Self) -> Option<String> {
        let kept = match (self, asked) {
            (Self::Local { members, .. }, Self::Local { members: other, .. })
                if members != other =>
            {
                format!(
                    "etcd keeps its {members} member(s), not {other}: a change of membership that fails halfway loses quorum"
                )
            }
            (Self::Local { volume, .. }, Self::Local { volume: other, .. })
                if volume != other && !asked.lacks_volume() =>
            {
                "etcd keeps its volumeData: its data would not come along".into()
            }
            (Self::Local { .. }, Self::External) => {
                "etcd stays local: its data would not come along".into()
            }
            (Self::External, Self::Local { .. }) => {
                "etcd was external, and its data would not come along; put etcd.external back"
                    .into()
            }
            _ => return None,
        };
        Some(format!(
            "{kept}. To change it, make a new control plane and restore a snapshot of this one's data."
        ))
    }

    pub(super) fn warning(&self) -> Option<Condition> {
        let Self::Local { volume, .. } = self else { return None };
        let (reason, message) = match (&volume.empty_dir, &volume.host_path) {
            (Some(_), _) => (
                "EmptyDir",
                "etcd's data is in an emptyDir and won't outlive its pod, so the operator never replaces that pod, and a member that loses it cannot rejoin. For a lasting control plane, create one with etcd.local.volumeData.",
            ),
            (_, Some(_)) => (
                "HostPath",
                "etcd's data is on its node's disk. A pod that moves to another node starts without it and cannot rejoin, so pin it with etcd.local.affinity.",
            ),
            _ => return None,
        };
        Some(Condition::new(super::status::DATA_AT_RISK, true, reason, message))
    }
}

pub(super) fn member_hosts(names: &Names, members: i32) -> impl Iterator<Item = String> {
    (0..members).map(|index| format!("{}-{index}.{}", names.key(SUFFIX).name, names.host(SUFFIX)))
}

/// One for each member, since several may share a hostPath. Volumes outlive their resource, and the
/// data of a cluster with other members would start a second cluster beside the new one.
fn data_folder(names: &Names, members: i32) -> String {
    match members {
        1 => format!("{DATA}/$(POD_NAME)"),
        _ => format!("{DATA}/$(POD_NAME).of-{members}.{}", names.domain),
    }
}

impl Builder<'_> {
    pub(super) fn etcd(&self, members: i32, volume: &VolumeData) -> Result<Part, String> {
        let names = &self.plan.names;
        let component = Component {
            field: "etcd.local",
            suffix: SUFFIX,
            app: "etcd",
            settings: &self.plan.etcd.pods,
        };
        let secret = self.secret(
            "etcd-cert",
            self.store
                .part("etcd-ca.crt etcd-server.crt etcd-server.key etcd-peer.crt etcd-peer.key"),
        );
        let mut pod = self.etcd_pod(&component, members);
        let claims = self.attach(&mut pod, volume)?;
        let mut template = self.template(&component, pod, &secret)?;
        let is_fleeting = volume.empty_dir.is_some();
        if is_fleeting {
            // etcd reads renewed certificates from its files, with no restart.
            pod::roll_on(&mut template, String::new());
        }
        let spec = StatefulSetSpec {
            replicas: Some(members),
            service_name: Some(names.key(SUFFIX).name),
            // No member is ready before most of them run.
            pod_management_policy: Some("Parallel".into()),
            update_strategy: (is_fleeting && self.store.etcd_has_run()).then(|| {
                StatefulSetUpdateStrategy { type_: Some("OnDelete".into()), rolling_update: None }
            }),
            selector: pod::label_selector(&component.selector(names)),
            template,
            volume_claim_templates: claims,
            ..StatefulSetSpec::default()
        };
        let headless = ServiceSpec {
            cluster_ip: Some("None".into()),
            publish_not_ready_addresses: Some(true),
            ..ServiceSpec::default()
        };
        let services = [
            component.service(
                names,
                SUFFIX,
                &[("client", CLIENT_PORT), ("server", PEER_PORT)],
                headless,
            ),
            component.service(
                names,
                "etcd-client",
                &[("client", CLIENT_PORT)],
                ServiceSpec::default(),
            ),
        ];
        Ok(Part {
            workload: Manifest::of(&StatefulSet {
                metadata: self.workload_metadata(&component),
                spec: Some(spec),
                status: None,
            }),
            others: services
                .iter()
                .map(Manifest::of)
                .chain([secret])
                .chain(self.budget(&component))
                .collect(),
        })
    }

    fn etcd_pod(&self, component: &Component<'_>, members: i32) -> PodSpec {
        let (names, file) = (&self.plan.names, |name| format!("{PKI}/{name}"));
        let member = |host: String| {
            format!("{}=https://{host}:{PEER_PORT}", host.split('.').next().unwrap_or_default())
        };
        let cluster = member_hosts(names, members).map(member).collect::<Vec<_>>().join(",");
        let fixed = [
            ("listen-client-urls", &*format!("https://0.0.0.0:{CLIENT_PORT}")),
            ("listen-peer-urls", &format!("https://0.0.0.0:{PEER_PORT}")),
            ("listen-metrics-urls", &format!("http://0.0.0.0:{PROBE_PORT}")),
            ("initial-cluster", &cluster),
            ("initial-cluster-state", "new"),
            ("client-cert-auth", "true"),
            ("trusted-ca-file", &file("etcd-ca.crt")),
            ("cert-file", &file("etcd-server.crt")),
            ("key-file", &file("etcd-server.key")),
            ("peer-client-cert-auth", "true"),
            ("peer-cert-allowed-cn", ETCD_PEER),
            ("peer-trusted-ca-file", &file("etcd-ca.crt")),
            ("peer-cert-file", &file("etcd-peer.crt")),
            ("peer-key-file", &file("etcd-peer.key")),
            ("snapshot-count", "10000"),
        ];
        let own_url = |port| format!("https://$(POD_NAME).{}:{port}", names.host(SUFFIX));
        let mut flags = component::flags(&fixed, &Flags::default());
        flags.extend([
            ("name".into(), "$(POD_NAME)".into()),
            ("data-dir".into(), data_folder(names, members)),
            ("advertise-client-urls".into(), own_url(CLIENT_PORT)),
            ("initial-advertise-peer-urls".into(), own_url(PEER_PORT)),
        ]);
        let mut pod = self.upstream_pod(component.settings, ("etcd", "3.6.8-0"), flags);
        let pod_name = EnvVarSource {
            field_ref: Some(ObjectFieldSelector {
                field_path: "metadata.name".into(),
                api_version: None,
            }),
            ..EnvVarSource::default()
        };
        for etcd in &mut pod.containers {
            etcd.env = Some(vec![EnvVar {
                name: "POD_NAME".into(),
                value: None,
                value_from: Some(pod_name.clone()),
            }]);
            etcd.volume_mounts = Some(vec![VolumeMount {
                name: VOLUME.into(),
                mount_path: DATA.into(),
                ..VolumeMount::default()
            }]);
            // etcd 3.4 has no /livez, and its /health fails without quorum, which a restart doesn't mend.
            let port = TCPSocketAction { host: None, port: IntOrString::Int(PROBE_PORT) };
            etcd.liveness_probe = Some(Probe {
                http_get: None,
                tcp_socket: Some(port),
                ..pod::probe("", PROBE_PORT, 20, 15)
            });
            etcd.readiness_probe = Some(pod::probe("/health?exclude=NOSPACE", PROBE_PORT, 2, 10));
        }
        pod
    }

    /// Returns the claim templates, if the volume is one.
    fn attach(
        &self,
        pod: &mut PodSpec,
        given: &VolumeData,
    ) -> Result<Option<Vec<PersistentVolumeClaim>>, String> {
        let (field, security) =
            ("etcd.local.volumeData", pod.security_context.get_or_insert_default());
        security.fs_group_change_policy = Some("OnRootMismatch".into());
        if let Some(claim) = &given.volume_claim {
            let spec = self.typed(
                &format!("{field}.volumeClaim.spec"),
                &claim.0.get("spec").ok_or(format!("{field}.volumeClaim needs a spec"))?,
            )?;
            return Ok(Some(vec![PersistentVolumeClaim {
                metadata: Key::global(VOLUME).metadata(),
                spec: Some(spec),
                status: None,
            }]));
        }
        if given.host_path.is_some() {
            // The kubelet leaves a hostPath to root.
            (security.run_as_non_root, security.run_as_user, security.run_as_group) =
                (None, Some(0), Some(0));
        }
        let volume = Volume { name: VOLUME.into(), ..self.typed(field, given)? };
        pod.volumes = Some(vec![volume]);
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_is_kept_and_an_unset_volume_is_no_change() {
        let local = |members, volume| Layout::Local {
            members,
            volume: serde_json::from_value(volume).unwrap(),
        };
        let (claimed, fleeting) = (
            local(1, json!({})).with_default_volume(true),
            local(1, json!({})).with_default_volume(false),
        );
        assert!(
            claimed.warning().is_none()
                && fleeting.warning().unwrap().message.contains("won't outlive")
        );
        assert_eq!(claimed.refusal(&local(1, json!({}))), None);
        assert!(
            claimed.refusal(&local(3, json!({}))).unwrap().contains("keeps its 1 member(s), not 3")
        );
        assert!(
            claimed.refusal(&fleeting).is_some() && claimed.refusal(&Layout::External).is_some()
        );
    }
}
