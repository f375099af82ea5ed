//! The Secret `PREFIX-cert`: every authority, key and certificate of a control plane, and the
//! choices that must not change. No pod mounts it; each gets a copy of its own part.

use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, de::DeserializeOwned};
use towline_pki::{Authority, Issued, PrivateKey, Profile};

use super::{address::Address, etcd::Layout, plan::Plan};
use crate::secrets::Data;

pub(super) const SUFFIX: &str = "cert";
pub(super) const SERVICE_ACCOUNT_KEY: &str = "service-account.key";
pub(super) const HUB_USER: &str = "system:towline:hub";
pub(super) const ETCD_PEER: &str = "karmada-etcd-peer";
pub(super) const FRONT_PROXY_CLIENT: &str = "front-proxy-client";
/// Kept while a custom one is in use, so that naming one by mistake can be undone.
const GENERATED_CA: &str = "generated-ca";
const AUTHORITIES: [(&str, &str); 3] =
    [("ca", "karmada"), ("front-proxy-ca", "front-proxy-ca"), ("etcd-ca", "karmada-etcd-ca")];

#[derive(Clone, Default, PartialEq)]
pub(super) struct Store(pub(super) Data);

/// When the certificates need the operator next.
#[derive(Debug, PartialEq)]
pub(super) struct Outlook {
    pub(super) expiry: Timestamp,
    pub(super) renewal: Timestamp,
}

impl Store {
    pub(super) fn pair(&self, name: &str) -> Issued {
        let text = |extension| self.0.text(&format!("{name}.{extension}")).to_owned();
        Issued { certificate: text("crt"), key: text("key") }
    }

    fn set_pair(&mut self, name: &str, pair: &Issued) {
        self.0.set(&format!("{name}.crt"), &*pair.certificate);
        self.0.set(&format!("{name}.key"), &*pair.key);
    }

    /// `files` are keys with spaces between them.
    pub(super) fn part(&self, files: &str) -> Data {
        Data(
            files
                .split_whitespace()
                .map(|file| (file.to_owned(), self.0.bytes(file).to_vec()))
                .collect(),
        )
    }

    pub(super) fn layout(&self) -> Option<Layout> {
        self.note("etcd.json")
    }

    pub(super) fn address(&self) -> Option<Address> {
        self.note("address.json")
    }

    fn note<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.0.bytes(key)).ok()
    }

    pub(super) fn set_address(&mut self, address: &Address) {
        self.set_note("address.json", address);
    }

    fn set_note(&mut self, key: &str, note: &impl Serialize) {
        self.0.set(key, serde_json::json!(note).to_string());
    }

    pub(super) fn etcd_has_run(&self) -> bool {
        !self.0.bytes("etcd-has-run").is_empty()
    }

    pub(super) fn note_that_etcd_runs(&mut self) {
        self.0.set("etcd-has-run", "true");
    }

    /// The UID of `kube-system` in the cluster whose operator keeps this control plane.
    pub(super) fn keeper(&self) -> &str {
        self.0.text("keeper")
    }

    pub(super) fn set_keeper(&mut self, cluster: &str) {
        self.0.set("keeper", cluster);
    }

    /// The only place where an authority is made.
    pub(super) fn found(layout: &Layout) -> Result<Self, towline_pki::Error> {
        let mut store = Self::default();
        for (pair, name) in AUTHORITIES {
            store.set_pair(pair, Authority::generate(name)?.own());
        }
        store.set_pair(GENERATED_CA, &store.pair("ca"));
        store.0.set(SERVICE_ACCOUNT_KEY, PrivateKey::generate()?.pem());
        store.set_note("etcd.json", layout);
        Ok(store)
    }

    pub(super) fn use_authority(&mut self, custom: Option<&Authority>) {
        self.set_pair(
            "ca",
            &custom.map_or_else(|| self.pair(GENERATED_CA), |custom| custom.own().clone()),
        );
    }

    /// Issues each certificate that is missing, wrong, or has under a third of its life left.
    pub(super) fn renew(
        &mut self,
        plan: &Plan<'_>,
        layout: &Layout,
        now: Timestamp,
    ) -> Result<Outlook, String> {
        PrivateKey::from_pem(self.0.bytes(SERVICE_ACCOUNT_KEY))
            .map_err(|error| format!("{SERVICE_ACCOUNT_KEY} is {error}"))?;
        let (mut outlook, leaves) = (
            Outlook { expiry: Timestamp::MAX, renewal: Timestamp::MAX },
            self.leaves(plan, layout),
        );
        let renewal = |end: Timestamp| end.checked_sub(plan.lifetime / 3).unwrap_or(now);
        // One that would last much longer than a new one is from before the lifetime was cut.
        let is_good = |end: &Timestamp| {
            now < renewal(*end)
                && end.duration_since(now) < plan.lifetime + SignedDuration::from_hours(1)
        };
        for (name, _) in AUTHORITIES {
            let own = self.pair(name);
            let authority = Authority::load(own.certificate.as_bytes(), own.key.as_bytes())
                .map_err(|error| format!("{name}: {error}"))?;
            if authority.not_after() <= now {
                return Err(format!("{name} ran out at {}", authority.not_after()));
            }
            outlook.expiry = outlook.expiry.min(authority.not_after());
            for (_, pair, profile) in leaves.iter().filter(|(issuer, ..)| *issuer == name) {
                if authority.vouches_until(&self.pair(pair), profile).filter(is_good).is_none() {
                    self.set_pair(
                        pair,
                        &authority
                            .issue(profile, now, plan.lifetime)
                            .map_err(|error| format!("{pair}: {error}"))?,
                    );
                }
                let end = authority.vouches_until(&self.pair(pair), profile).unwrap_or(now);
                outlook = Outlook {
                    expiry: outlook.expiry.min(end),
                    renewal: outlook.renewal.min(renewal(end)),
                };
            }
        }
        Ok(outlook)
    }

    /// Each with its authority and the name of its pair.
    fn leaves(
        &self,
        plan: &Plan<'_>,
        layout: &Layout,
    ) -> Vec<(&'static str, &'static str, Profile)> {
        let (names, masters) = (&plan.names, Some("system:masters"));
        let service = format!("{}.{}", names.key("apiserver").name, names.namespace);
        let own = ["localhost", "127.0.0.1", "::1"].map(String::from);
        let in_host = [
            names.key("apiserver").name,
            format!("{service}.svc"),
            service,
            names.host("apiserver"),
        ];
        let customary =
            ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from);
        let outside = self
            .address()
            .into_iter()
            .flat_map(Address::hosts)
            .chain(plan.api_server_hosts.clone());
        let mut all = vec![
            (
                "ca",
                "apiserver",
                Profile::server(
                    "karmada-apiserver",
                    own.clone().into_iter().chain(in_host).chain(customary).chain(outside),
                ),
            ),
            ("ca", "karmada", Profile::client("system:admin", masters)),
            ("ca", "operator", Profile::client("system:towline:operator", masters)),
            (
                "ca",
                "kube-controller-manager",
                Profile::client("system:kube-controller-manager", None),
            ),
            ("ca", "controller-manager", Profile::client(HUB_USER, None)),
            ("front-proxy-ca", FRONT_PROXY_CLIENT, Profile::client(FRONT_PROXY_CLIENT, None)),
        ];
        if let Layout::Local { members, .. } = layout {
            // By name and not by wildcard: etcd checks a peer's wildcard with a reverse lookup.
            let members = || super::etcd::member_hosts(names, *members);
            let served = own
                .into_iter()
                .chain([names.host("etcd-client")])
                .chain(members())
                .chain(plan.etcd_server_hosts.clone());
            all.extend([
                ("etcd-ca", "etcd-server", Profile::server("karmada-etcd-server", served)),
                (
                    "etcd-ca",
                    "etcd-peer",
                    Profile::server(ETCD_PEER, members().chain(plan.etcd_peer_hosts.clone())),
                ),
                ("etcd-ca", "etcd-client", Profile::client("karmada-etcd-client", None)),
            ]);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::control_plane::plan::tests::karmada;

    const DAY: SignedDuration = SignedDuration::from_hours(24);

    /// The certificates that a pass with this spec replaces, some days after the first.
    fn replaced(
        spec: Value,
        days: i32,
        damage: impl FnOnce(&mut Store),
    ) -> Result<Vec<String>, String> {
        let (mut store, now) = (Store::found(&Layout::External).unwrap(), Timestamp::now());
        store.renew(&Plan::of(&karmada("a", json!({}))).unwrap(), &Layout::External, now).unwrap();
        damage(&mut store);
        let before = store.clone();
        store.renew(
            &Plan::of(&karmada("a", spec)).unwrap(),
            &Layout::External,
            now + DAY * days,
        )?;
        Ok(store
            .0
            .0
            .iter()
            .filter(|(key, value)| before.0.bytes(key) != *value)
            .filter_map(|(key, _)| Some(key.strip_suffix(".crt")?.to_owned()))
            .collect())
    }

    #[test]
    fn only_what_is_due_or_wrong_is_issued_again_and_never_an_authority() {
        let all = [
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
            replaced(json!({}), 0, |store| store.0.set("karmada.key", "")).unwrap(),
            ["karmada"]
        );
        let custom = Authority::generate("custom").unwrap();
        assert_eq!(
            replaced(json!({}), 0, |store| store.use_authority(Some(&custom))).unwrap().len(),
            all.len() - 1
        );
    }

    #[test]
    fn a_damaged_or_expired_authority_stops_the_pass() {
        assert!(
            replaced(json!({}), 0, |store| store.0.set("ca.key", ""))
                .unwrap_err()
                .starts_with("ca: ")
        );
        assert!(replaced(json!({}), 3651, |_| {}).unwrap_err().contains("ran out"));
    }
}
