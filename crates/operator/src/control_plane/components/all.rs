//! The manifests of a whole control plane.

use towline_api::karmada::VolumeData;
use towline_control::Manifest;

use super::{
    api_server::{self, ExternalEtcd},
    builder::Builder,
    component::ComponentObjects,
    controller_managers, etcd,
};
use crate::{
    control_plane::{cert_store::CertStore, error::InvalidKarmada, plan::Plan},
    pod::Setting,
};

pub(in crate::control_plane) struct Components {
    /// There is none if etcd is external.
    pub(in crate::control_plane) etcd: Option<ComponentObjects>,
    pub(in crate::control_plane) api_server: ComponentObjects,
    pub(in crate::control_plane) kube_controller_manager: ComponentObjects,
    pub(in crate::control_plane) hub: ComponentObjects,
    /// The fields that are set and do nothing.
    pub(in crate::control_plane) ignored: Vec<String>,
}

pub(in crate::control_plane) enum EtcdSource<'a> {
    Local { members: i32, volume: &'a VolumeData },
    External(ExternalEtcd<'a>),
}

impl Components {
    pub(in crate::control_plane) fn build(
        plan: &Plan<'_>,
        store: &CertStore,
        setting: &Setting,
        source: &EtcdSource<'_>,
    ) -> Result<Self, InvalidKarmada> {
        let mut builder = Builder { plan, store, setting, ignored: plan.ignored_fields() };
        let (etcd, external) = match source {
            EtcdSource::Local { members, volume } => {
                (Some(etcd::build(&mut builder, *members, volume)?), None)
            }
            EtcdSource::External(external) => (None, Some(external)),
        };
        Ok(Self {
            etcd,
            api_server: api_server::build(&mut builder, external)?,
            kube_controller_manager: controller_managers::build_kube(&mut builder)?,
            hub: controller_managers::build_hub(&mut builder)?,
            ignored: builder.ignored,
        })
    }

    /// They come in the order in which they start.
    pub(in crate::control_plane) fn all(&self) -> impl Iterator<Item = &ComponentObjects> {
        self.etcd.iter().chain([&self.api_server, &self.kube_controller_manager, &self.hub])
    }

    pub(in crate::control_plane) fn all_mut(
        &mut self,
    ) -> impl Iterator<Item = &mut ComponentObjects> {
        let others = [&mut self.api_server, &mut self.kube_controller_manager, &mut self.hub];
        self.etcd.iter_mut().chain(others)
    }
}

/// etcd's StatefulSet for a dry run, which comes before there are any certificates.
pub(in crate::control_plane) fn etcd_workload(
    plan: &Plan<'_>,
    members: i32,
    volume: &VolumeData,
) -> Result<Manifest, InvalidKarmada> {
    let store = CertStore::default();
    let setting = Setting::default();
    let mut builder = Builder { plan, store: &store, setting: &setting, ignored: Vec::new() };
    Ok(etcd::build(&mut builder, members, volume)?.workload)
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::{Value, json};
    use towline_api::access::ACCESS_ANNOTATION;
    use towline_api::karmada::Karmada;
    use towline_control::json::digest;

    use super::*;
    use crate::{control_plane::names::tests::karmada, secrets::Data};

    const PAIRS: &str = "ca apiserver front-proxy-ca front-proxy-client etcd-ca etcd-client \
        etcd-server etcd-peer kube-controller-manager controller-manager";

    /// Each file holds its own name, so that the digests do not vary.
    fn store() -> CertStore {
        let mut data = Data::default();
        for pair in PAIRS.split(' ') {
            for file in [format!("{pair}.crt"), format!("{pair}.key")] {
                data.set(&file, file.as_str());
            }
        }
        let mut store = CertStore::from(data);
        store.set_etcd_has_run();
        store
    }

    fn full() -> Karmada {
        serde_json::from_str(include_str!("../../../testdata/karmada.json")).unwrap()
    }

    fn volume(volume: Value) -> VolumeData {
        serde_json::from_value(volume).unwrap()
    }

    fn build(plan: &Plan<'_>, etcd: &EtcdSource<'_>) -> Components {
        let setting = Setting { image: "towline:1".into(), ..Setting::default() };
        Components::build(plan, &store(), &setting, etcd).unwrap()
    }

    /// A change to one of these digests rewrites objects of such control planes when their operator
    /// is upgraded, and may restart their pods.
    #[test]
    fn the_manifests_do_not_change_by_accident() {
        let minimal = || karmada("demo", json!({}));
        let empty_dir = volume(json!({"emptyDir": {}}));
        let host_path = volume(json!({"hostPath": {"path": "/data"}}));
        let claim = volume(json!({"volumeClaim": {"spec": {"storageClassName": "fast"}}}));
        let endpoints = ["https://a".to_owned(), "https://b".to_owned()];
        let data = store().files(&["ca.crt"]);
        let external = ExternalEtcd { endpoints: &endpoints, secret: "etcd", data };
        let without_access = |mut karmada: Karmada| {
            karmada.annotations_mut().insert(ACCESS_ANNOTATION.into(), "false".into());
            karmada
        };
        let cases = [
            (
                minimal(),
                EtcdSource::Local { members: 1, volume: &empty_dir },
                "1419acc12322554bc112cd1fe25c1b65",
            ),
            (
                without_access(minimal()),
                EtcdSource::Local { members: 1, volume: &empty_dir },
                "5fb12ebf744e716fe061bfd37d54a752",
            ),
            (
                without_access(full()),
                EtcdSource::Local { members: 3, volume: &host_path },
                "cb93b614438c1fe910828c999dd89ce3",
            ),
            (
                without_access(minimal()),
                EtcdSource::Local { members: 1, volume: &claim },
                "c69b57242f4917ab8e7fad20ac4c717d",
            ),
            (
                without_access(minimal()),
                EtcdSource::External(external),
                "f54f16695053a0fb088f954be4d865c6",
            ),
        ];
        for (karmada, etcd, expected) in cases {
            let plan = Plan::new(&karmada).unwrap();
            let mut bodies = vec![Manifest::of(&api_server::service(&plan)).body];
            for component in build(&plan, &etcd).all() {
                bodies.extend(component.supporting.iter().map(|manifest| manifest.body.clone()));
                bodies.push(component.workload.body.clone());
            }
            let bodies = Value::from(bodies);
            assert_eq!(digest(&bodies), expected, "{bodies}");
        }
    }

    #[test]
    fn fields_that_do_nothing_are_named() {
        let karmada = full();
        let etcd = EtcdSource::Local { members: 1, volume: &volume(json!({"emptyDir": {}})) };
        assert_eq!(
            build(&Plan::new(&karmada).unwrap(), &etcd).ignored,
            [
                "karmadaAPIServer.extraVolumes[0].typo (no such field)",
                "karmadaControllerManager.controllers binding (the hub has no such controller)",
                "feature gate Failover (it is always on)",
                "feature gate Unknown (the hub has no such gate)"
            ]
        );
    }
}
