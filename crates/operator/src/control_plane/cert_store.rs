//! The contents of the Secret `PREFIX-cert`: every authority, key and certificate of a control plane,
//! and the choices that must not change. No pod mounts it; each gets a copy of the files that it needs.

use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, de::DeserializeOwned};
use towline_access::{installation::certificate_profile, server::ServingCertificate};
use towline_pki::{Authority, Issued, PrivateKey, Profile};

use super::{
    address::Address,
    etcd_layout::EtcdLayout,
    names::{ACCESS, API_SERVER, ETCD_CLIENT, HUB, KUBE_CONTROLLER_MANAGER},
    plan::Plan,
};
use crate::secrets::Data;

pub(super) const SERVICE_ACCOUNT_KEY: &str = "service-account.key";
pub(super) const HUB_USER: &str = "system:towline:hub";
pub(super) const ETCD_PEER: &str = "karmada-etcd-peer";
pub(super) const FRONT_PROXY_CLIENT: &str = "front-proxy-client";

// A pair is the two keys `NAME.crt` and `NAME.key`. These are the names of the authorities' pairs.
const CA: &str = "ca";
const FRONT_PROXY_CA: &str = "front-proxy-ca";
const ETCD_CA: &str = "etcd-ca";
const ACCESS_CA: &str = "access-ca";
/// It is kept while a custom authority is in use, so that naming one by mistake can be undone.
const GENERATED_CA: &str = "generated-ca";

// These keys hold the choices.
const ETCD_LAYOUT: &str = "etcd.json";
const ADDRESS: &str = "address.json";
const ETCD_HAS_RUN: &str = "etcd-has-run";
const OPERATOR_CLUSTER: &str = "keeper";

const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(Clone, Default, PartialEq)]
pub(super) struct CertStore {
    data: Data,
}

/// The result of [`CertStore::renew`].
#[derive(Debug, PartialEq)]
pub(super) struct Renewal {
    /// The pairs that were there before, and have been issued again.
    pub(super) replaced: Vec<&'static str>,
    pub(super) first_expiry: Timestamp,
    pub(super) next_renewal: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DamagedStore {
    #[error("it does not say how etcd is laid out")]
    NoEtcdLayout,
    #[error("{SERVICE_ACCOUNT_KEY} is {0}")]
    ServiceAccountKey(towline_pki::Error),
    #[error("{name}: {cause}")]
    Pair { name: &'static str, cause: towline_pki::Error },
    #[error("{name} ran out at {time}")]
    ExpiredAuthority { name: &'static str, time: Timestamp },
}

/// A certificate that one of the authorities issues.
struct Leaf {
    authority: &'static str,
    name: &'static str,
    profile: Profile,
}

impl From<Data> for CertStore {
    fn from(data: Data) -> Self {
        Self { data }
    }
}

impl CertStore {
    /// This is the only place where an authority that agents or users trust is made.
    pub(super) fn generate(layout: &EtcdLayout) -> Result<Self, towline_pki::Error> {
        let mut store = Self::default();
        store.set_pair(CA, Authority::generate("karmada")?.own());
        store.set_pair(FRONT_PROXY_CA, Authority::generate("front-proxy-ca")?.own());
        store.set_pair(ETCD_CA, Authority::generate("karmada-etcd-ca")?.own());
        store.set_pair(GENERATED_CA, &store.pair(CA));
        store.data.set(SERVICE_ACCOUNT_KEY, PrivateKey::generate()?.pem());
        store.set_json(ETCD_LAYOUT, layout);
        Ok(store)
    }

    pub(super) fn data(&self) -> &Data {
        &self.data
    }

    /// A copy of only these keys.
    pub(super) fn files(&self, keys: &[&str]) -> Data {
        let mut files = Data::default();
        for key in keys {
            files.set(key, self.data.bytes(key));
        }
        files
    }

    pub(super) fn ca_certificate(&self) -> Vec<u8> {
        self.data.bytes("ca.crt").to_vec()
    }

    pub(super) fn pair(&self, name: &str) -> Issued {
        let text = |extension| self.data.text(&format!("{name}.{extension}")).to_owned();
        Issued { certificate: text("crt"), key: text("key") }
    }

    fn set_pair(&mut self, name: &str, pair: &Issued) {
        self.data.set(&format!("{name}.crt"), &*pair.certificate);
        self.data.set(&format!("{name}.key"), &*pair.key);
    }

    pub(super) fn access_certificate(&self) -> ServingCertificate {
        let Issued { certificate, key } = self.pair(ACCESS);
        ServingCertificate { certificate, key, authority: self.pair(ACCESS_CA).certificate }
    }

    pub(super) fn etcd_layout(&self) -> Option<EtcdLayout> {
        self.json(ETCD_LAYOUT)
    }

    pub(super) fn address(&self) -> Option<Address> {
        self.json(ADDRESS)
    }

    pub(super) fn set_address(&mut self, address: &Address) {
        self.set_json(ADDRESS, address);
    }

    fn json<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.data.bytes(key)).ok()
    }

    fn set_json(&mut self, key: &str, value: &impl Serialize) {
        self.data.set(key, serde_json::json!(value).to_string());
    }

    pub(super) fn etcd_has_run(&self) -> bool {
        !self.data.bytes(ETCD_HAS_RUN).is_empty()
    }

    pub(super) fn set_etcd_has_run(&mut self) {
        self.data.set(ETCD_HAS_RUN, "true");
    }

    /// The UID of `kube-system` in the cluster whose operator runs this control plane.
    pub(super) fn operator_cluster(&self) -> &str {
        self.data.text(OPERATOR_CLUSTER)
    }

    pub(super) fn set_operator_cluster(&mut self, uid: &str) {
        self.data.set(OPERATOR_CLUSTER, uid);
    }

    /// Without a custom authority, the generated one is used.
    pub(super) fn use_authority(&mut self, custom: Option<&Authority>) {
        let pair = match custom {
            Some(custom) => custom.own().clone(),
            None => self.pair(GENERATED_CA),
        };
        self.set_pair(CA, &pair);
    }

    /// Issues each certificate that is missing, wrong, or has under a third of its life left.
    pub(super) fn renew(
        &mut self,
        plan: &Plan<'_>,
        layout: &EtcdLayout,
        now: Timestamp,
    ) -> Result<Renewal, DamagedStore> {
        PrivateKey::from_pem(self.data.bytes(SERVICE_ACCOUNT_KEY))
            .map_err(DamagedStore::ServiceAccountKey)?;
        // A control plane from before there was access lacks this one. Only its APIServices trust it.
        if self.authority(ACCESS_CA, now).is_err() {
            let made = Authority::generate("towline-access-ca");
            self.set_pair(
                ACCESS_CA,
                made.map_err(|cause| DamagedStore::Pair { name: ACCESS_CA, cause })?.own(),
            );
        }
        let lifetime = plan.lifetime;
        let renewal_time = |expiry: Timestamp| expiry.checked_sub(lifetime / 3).unwrap_or(now);
        let is_current = |expiry: Timestamp| {
            // One that lasts much longer than a new one is from before the lifetime was shortened.
            let lasts_too_long =
                expiry.duration_since(now) >= lifetime + SignedDuration::from_hours(1);
            now < renewal_time(expiry) && !lasts_too_long
        };
        let leaves = self.leaves(plan, layout);
        let mut renewal = Renewal {
            replaced: Vec::new(),
            first_expiry: Timestamp::MAX,
            next_renewal: Timestamp::MAX,
        };
        for authority_name in [CA, FRONT_PROXY_CA, ETCD_CA, ACCESS_CA] {
            let authority = self.authority(authority_name, now)?;
            renewal.first_expiry = renewal.first_expiry.min(authority.not_after());
            for leaf in leaves.iter().filter(|leaf| leaf.authority == authority_name) {
                let old = self.pair(leaf.name);
                if !authority.vouches_until(&old, &leaf.profile).is_some_and(is_current) {
                    let new = authority
                        .issue(&leaf.profile, now, lifetime)
                        .map_err(|cause| DamagedStore::Pair { name: leaf.name, cause })?;
                    self.set_pair(leaf.name, &new);
                    if !old.certificate.is_empty() {
                        renewal.replaced.push(leaf.name);
                    }
                }
                let expiry =
                    authority.vouches_until(&self.pair(leaf.name), &leaf.profile).unwrap_or(now);
                renewal.first_expiry = renewal.first_expiry.min(expiry);
                renewal.next_renewal = renewal.next_renewal.min(renewal_time(expiry));
            }
        }
        Ok(renewal)
    }

    fn authority(&self, name: &'static str, now: Timestamp) -> Result<Authority, DamagedStore> {
        let pair = self.pair(name);
        let authority = Authority::load(pair.certificate.as_bytes(), pair.key.as_bytes())
            .map_err(|cause| DamagedStore::Pair { name, cause })?;
        if authority.not_after() <= now {
            return Err(DamagedStore::ExpiredAuthority { name, time: authority.not_after() });
        }
        Ok(authority)
    }

    fn leaves(&self, plan: &Plan<'_>, layout: &EtcdLayout) -> Vec<Leaf> {
        let leaf = |authority, name, profile| Leaf { authority, name, profile };
        let masters = Some("system:masters");
        let mut leaves = vec![
            leaf(
                CA,
                "apiserver",
                Profile::server("karmada-apiserver", self.api_server_hosts(plan)),
            ),
            leaf(CA, "karmada", Profile::client("system:admin", masters)),
            leaf(CA, "operator", Profile::client("system:towline:operator", masters)),
            leaf(
                CA,
                KUBE_CONTROLLER_MANAGER,
                Profile::client("system:kube-controller-manager", None),
            ),
            leaf(CA, HUB, Profile::client(HUB_USER, None)),
            leaf(FRONT_PROXY_CA, FRONT_PROXY_CLIENT, Profile::client(FRONT_PROXY_CLIENT, None)),
            leaf(ACCESS_CA, ACCESS, certificate_profile()),
        ];
        if let EtcdLayout::Local { members, .. } = layout {
            // Each member is named, because etcd checks a peer's wildcard with a reverse lookup.
            let member_hosts = plan.names.etcd_member_hosts(*members);
            let mut server_hosts = Vec::from(LOOPBACK_HOSTS.map(String::from));
            server_hosts.push(plan.names.service_host(ETCD_CLIENT));
            server_hosts.extend_from_slice(&member_hosts);
            server_hosts.extend_from_slice(&plan.etcd_server_hosts);
            let peer_hosts = [member_hosts, plan.etcd_peer_hosts.clone()].concat();
            leaves.extend([
                leaf(ETCD_CA, "etcd-server", Profile::server("karmada-etcd-server", server_hosts)),
                leaf(ETCD_CA, "etcd-peer", Profile::server(ETCD_PEER, peer_hosts)),
                leaf(ETCD_CA, "etcd-client", Profile::client("karmada-etcd-client", None)),
            ]);
        }
        leaves
    }

    fn api_server_hosts(&self, plan: &Plan<'_>) -> Vec<String> {
        let names = &plan.names;
        let service = names.key(API_SERVER).name;
        let mut hosts = Vec::from(LOOPBACK_HOSTS.map(String::from));
        hosts.extend([
            service.clone(),
            format!("{service}.{}.svc", names.namespace),
            format!("{service}.{}", names.namespace),
            names.service_host(API_SERVER),
        ]);
        hosts.extend(
            ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from),
        );
        if let Some(address) = self.address() {
            hosts.extend(address.hosts());
        }
        hosts.extend_from_slice(&plan.api_server_hosts);
        hosts
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::control_plane::names::tests::karmada;

    const DAY: SignedDuration = SignedDuration::from_hours(24);

    /// The certificates that a reconcile with this spec replaces, some days after the first.
    fn replaced(
        spec: Value,
        days: i32,
        damage: impl FnOnce(&mut CertStore),
    ) -> Result<Vec<&'static str>, DamagedStore> {
        let layout = EtcdLayout::External;
        let now = Timestamp::now();
        let mut store = CertStore::generate(&layout).unwrap();
        let first =
            store.renew(&Plan::new(&karmada("a", json!({}))).unwrap(), &layout, now).unwrap();
        assert!(first.replaced.is_empty());
        damage(&mut store);
        let before = store.clone();
        let karmada = karmada("a", spec);
        let mut replaced =
            store.renew(&Plan::new(&karmada).unwrap(), &layout, now + DAY * days)?.replaced;
        replaced.sort_unstable();
        for (key, value) in &store.data.0 {
            if let Some(name) = key.strip_suffix(".crt") {
                assert_eq!(before.data.bytes(key) != value, replaced.contains(&name), "{name}");
            }
        }
        Ok(replaced)
    }

    #[test]
    fn only_what_is_due_or_wrong_is_issued_again_and_never_an_authority() {
        let all = [
            "access",
            "apiserver",
            "controller-manager",
            "front-proxy-client",
            "karmada",
            "kube-controller-manager",
            "operator",
        ];
        assert!(replaced(json!({}), 240, |_| {}).unwrap().is_empty());
        assert_eq!(replaced(json!({}), 245, |_| {}).unwrap(), all);
        assert_eq!(
            replaced(json!({"customCertificate": {"leafCertValidityDays": 30}}), 0, |_| {})
                .unwrap(),
            all
        );
        assert_eq!(
            replaced(json!({"components": {"karmadaAPIServer": {"certSANs": ["::2"]}}}), 0, |_| {})
                .unwrap(),
            ["apiserver"]
        );
        assert_eq!(
            replaced(json!({}), 0, |store| store.data.set("karmada.key", "")).unwrap(),
            ["karmada"]
        );
        let custom = Authority::generate("custom").unwrap();
        assert_eq!(
            replaced(json!({}), 0, |store| store.use_authority(Some(&custom))).unwrap().len(),
            all.len() - 2
        );
    }

    #[test]
    fn a_damaged_or_expired_authority_stops_the_renewal() {
        assert!(
            replaced(json!({}), 0, |store| store.data.set("ca.key", ""))
                .unwrap_err()
                .to_string()
                .starts_with("ca: ")
        );
        assert!(replaced(json!({}), 3651, |_| {}).unwrap_err().to_string().contains("ran out"));
    }
}
