//! The certificates of clients and of servers, as far as Rust alone can make them.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, NameConstraints, PublicKeyData, SigningKey,
    date_time_ymd,
};
use rustls::version::TLS12;

use super::{gateway::Gateway, *};

struct Pair {
    certificate: String,
    key: String,
}

impl Pair {
    fn authority_of(plane: &Plane) -> Self {
        let read = |file| fs::read_to_string(plane.pki(file)).unwrap();
        Self { certificate: read("ca.crt"), key: read("ca.key") }
    }

    fn self_signed(params: &CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    fn issue(&self, params: &CertificateParams) -> Self {
        self.issue_for(params, &KeyPair::generate().unwrap())
    }

    fn issue_for(&self, params: &CertificateParams, key: &KeyPair) -> Self {
        let own_key = KeyPair::from_pem(&self.key).unwrap();
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, own_key).unwrap();
        Self {
            certificate: params.signed_by(key, &issuer).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// As `microk8s config` has one. No library that we use writes version 1.
    fn issue_version_1(&self, own_name: &str, user: &str) -> Self {
        let sequence = |parts: &[&[u8]]| der(0x30, &parts.concat());
        let name = |text: &str| {
            let common_name = sequence(&[&der(0x06, &[0x55, 4, 3]), &der(0x0c, text.as_bytes())]);
            sequence(&[&der(0x31, &common_name)])
        };
        let ecdsa_with_sha256 = sequence(&[&der(0x06, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2])]);
        let validity = sequence(&[&der(0x17, b"200101000000Z"), &der(0x18, b"20991231000000Z")]);
        let key = KeyPair::generate().unwrap();
        let body = sequence(&[
            &der(0x02, &[1]),
            &ecdsa_with_sha256,
            &name(own_name),
            &validity,
            &name(user),
            &key.subject_public_key_info(),
        ]);
        let signature = KeyPair::from_pem(&self.key).unwrap().sign(&body).unwrap();
        let signature = der(0x03, &[&[0][..], &signature].concat());
        let encoded = BASE64_STANDARD.encode(sequence(&[&body, &ecdsa_with_sha256, &signature]));
        Self {
            certificate: format!(
                "-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n"
            ),
            key: key.serialize_pem(),
        }
    }
}

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag][..], &length, contents].concat()
}

/// For the loopback address.
fn named(name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> CertificateParams {
    let mut params = CertificateParams::new(vec!["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    adjust(&mut params);
    params
}

fn ordinary(_: &mut CertificateParams) {}

fn authority(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn expired(params: &mut CertificateParams) {
    params.not_after = date_time_ymd(2020, 1, 1);
}

#[tokio::test]
async fn client_certificates() {
    let both = Comparison::new(scratch("kubeconfig-clients"), member());
    let ca = Pair::authority_of(member());

    let old = ca.issue_version_1("towline-sandbox-shared-member", "microk8s");
    both.pair("version 1", &old.certificate, &old.key, Same("microk8s")).await;
    let other_key = KeyPair::generate().unwrap().serialize_pem();
    both.pair("version 1, wrong key", &old.certificate, &other_key, BothRefuse("does not match"))
        .await;
    for (name, algorithm) in
        [("ed25519", &rcgen::PKCS_ED25519), ("p384", &rcgen::PKCS_ECDSA_P384_SHA384)]
    {
        let pair = ca.issue_for(&named(name, ordinary), &KeyPair::generate_for(algorithm).unwrap());
        both.pair(name, &pair.certificate, &pair.key, Same(name)).await;
    }
    let middle = ca.issue(&named("middle", authority));
    both.pair("an authority as a user", &middle.certificate, &middle.key, Same("middle")).await;
    let Pair { certificate: leaf, key } = middle.issue(&named("leaf", ordinary));
    let chain = format!("{leaf}{}", middle.certificate);
    both.pair("a chain", &chain, &key, Same("leaf")).await;
    both.pair("half a chain", &leaf, &key, BothRefuse("401 Unauthorized")).await;
    let backwards = format!("{}{leaf}", middle.certificate);
    both.pair("a chain backwards", &backwards, &key, BothRefuse("before any chain")).await;
    let past = ca.issue(&named("past", expired));
    both.pair("expired", &past.certificate, &past.key, BothRefuse("401 Unauthorized")).await;

    type Rewrite = fn(&str) -> String;
    let forms: [(&str, Rewrite); 6] = [
        ("one file for both", str::to_owned),
        ("text around", |pem| format!("Bag Attributes\n  name: é\n{pem}\nthe end")),
        ("CRLF", |pem| pem.replace('\n', "\r\n")),
        ("trailing spaces", |pem| pem.replace('\n', "  \n")),
        ("a wrong label", |pem| pem.replace("PRIVATE KEY", "RSA PRIVATE KEY")),
        ("a damaged block first", |pem| {
            format!("-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n{pem}")
        }),
    ];
    for (case, form) in forms {
        let file = form(&format!("{key}{chain}"));
        both.pair(case, &file, &file, Same("leaf")).await;
    }
    both.pair("the two swapped", &key, &chain, BothRefuse("holds no certificate in PEM")).await;
    let inline = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&old.certificate),
        "client-key-data": BASE64_STANDARD.encode(&old.key),
    });
    both.user("inline", inline, Same("microk8s")).await;
    both.conclude();
}

#[tokio::test]
async fn server_certificates() {
    let both = Comparison::new(scratch("kubeconfig-servers"), member());
    let user = json!({"token": member().api().account("default/pinning").await});
    let reach = async |case: &str, served: &Pair, cluster: Value, expected: Expected<'_>| {
        let gateway = Gateway::ending_tls(member(), &served.certificate, &served.key).await;
        let mut cluster = cluster;
        cluster["server"] = json!(gateway.url);
        both.entries(case, cluster, user.clone(), expected).await;
    };
    let trusting =
        |bundle: &str| json!({"certificate-authority": both.save("trusted.crt", bundle)});
    let pin = async |case: &str, served: &Pair, expected: Expected<'_>| {
        reach(case, served, trusting(&served.certificate), expected).await;
    };
    let arrives = Same("pinning");

    let ca = Pair::self_signed(&named("ca", authority));
    let leaf = ca.issue(&named("leaf", ordinary));
    pin("a leaf", &leaf, arrives).await;
    pin("self-signed", &Pair::self_signed(&named("own", ordinary)), arrives).await;
    pin("self-signed with CA:TRUE", &ca, arrives).await;

    pin("expired", &ca.issue(&named("past", expired)), BothRefuse("expired")).await;
    let early = named("early", |params| params.not_before = date_time_ymd(2200, 1, 1));
    pin("not yet valid", &ca.issue(&early), BothRefuse("clock is right")).await;
    let nameless = named("127.0.0.1", |params| params.subject_alt_names.clear());
    pin("only a common name", &ca.issue(&nameless), BothRefuse("subjectAltName")).await;
    let for_clients = named("client", |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    });
    pin("for clients", &ca.issue(&for_clients), BothRefuse("serverAuth")).await;
    let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
    extension.set_criticality(true);
    let extended = named("extended", |params| params.custom_extensions.push(extension));
    pin("a critical extension", &ca.issue(&extended), BothRefuse("critical extension")).await;
    let mut misnamed = trusting(&leaf.certificate);
    misnamed["tls-server-name"] = json!("other.example");
    reach("another name", &leaf, misnamed, BothRefuse("set tls-server-name")).await;
    let copy = Pair { certificate: leaf.certificate.clone(), key: ca.key.clone() };
    pin("without its key", &copy, BothRefuse("is not trusted")).await;

    let unknown = BothRefuse("unknown authority");
    let sibling = ca.issue(&named("leaf", ordinary));
    reach("a namesake", &sibling, trusting(&leaf.certificate), unknown).await;
    let child = leaf.issue(&named("child", ordinary));
    reach("issued by a pinned leaf", &child, trusting(&leaf.certificate), unknown).await;
    let behind =
        Pair { certificate: format!("{}{}", sibling.certificate, leaf.certificate), ..sibling };
    reach("the pinned one second", &behind, trusting(&leaf.certificate), unknown).await;

    let middle = ca.issue(&named("middle", authority));
    let below = middle.issue(&named("below", ordinary));
    reach("an intermediate as the CA", &below, trusting(&middle.certificate), arrives).await;
    let cut_off = format!("-----BEGIN CERTIFICATE-----\nMIIB\n{}", ca.certificate);
    reach("a damaged CA beside the right one", &leaf, trusting(&cut_off), arrives).await;

    let by_ca = || trusting(&ca.certificate);
    reach("CA:TRUE", &middle, by_ca(), arrives).await;
    let advice = "add this very certificate";
    let other_ca = Pair::self_signed(&named("ca", authority));
    reach(
        "CA:TRUE from a namesake",
        &other_ca.issue(&named("a", authority)),
        by_ca(),
        BothRefuse(advice),
    )
    .await;
    let mut past = named("past", authority);
    expired(&mut past);
    reach("CA:TRUE and expired", &ca.issue(&past), by_ca(), BothRefuse("expired")).await;
    let mut deep = middle.issue(&named("deep", authority));
    deep.certificate += &middle.certificate;
    reach("CA:TRUE below an intermediate", &deep, by_ca(), OnlyKubectl(advice)).await;
    let mut limited = named("limited", authority);
    limited.name_constraints = Some(NameConstraints {
        permitted_subtrees: Vec::new(),
        excluded_subtrees: vec![GeneralSubtree::IpAddress("127.0.0.0/8".parse().unwrap())],
    });
    let limited = Pair::self_signed(&limited);
    let outside = limited.issue(&named("outside", authority));
    reach(
        "CA:TRUE against a constraint",
        &outside,
        trusting(&limited.certificate),
        BothRefuse(advice),
    )
    .await;

    let old = ca.issue_version_1("ca", "127.0.0.1");
    pin("version 1", &old, BothRefuse("names no host")).await;
    let unverified = json!({"certificate-authority": null, "insecure-skip-tls-verify": true});
    reach("version 1, unverified", &old, unverified.clone(), arrives).await;
    reach("unverified, without its key", &copy, unverified.clone(), BothRefuse("is not trusted"))
        .await;

    for (served, expected) in [(&old, arrives), (&copy, BothRefuse("is not trusted"))] {
        let front = gateway::serving(&served.certificate, &served.key, &TLS12, None);
        let gateway = Gateway::start(member(), Some(front), None).await;
        let mut cluster = unverified.clone();
        cluster["server"] = json!(gateway.url);
        both.entries("unverified over TLS 1.2", cluster, user.clone(), expected).await;
    }

    let own = fs::read_to_string(member().pki("server.crt")).unwrap();
    both.entries("the API server's own", trusting(&own), user.clone(), arrives).await;
    both.conclude();
}
