//! Keys and certificates as the `openssl` program writes them.

use towline_sandbox::Role;

use super::*;

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

async fn openssl(folder: &Path, line: &str) {
    run(command("openssl").args(line.split_whitespace()).current_dir(folder)).await.ok();
}

/// Writes `NAME.key` and `NAME.crt`, signed by `CA.key`. `options` are for the signing.
async fn issue(folder: &Path, name: &str, key: &str, ca: &str, options: &str) {
    openssl(folder, &format!("req -new {key} -nodes -keyout {name}.key -subj /CN={name} -out csr"))
        .await;
    let signer = format!("-CA {ca}.crt -CAkey {ca}.key -set_serial 7");
    openssl(folder, &format!("x509 -req -in csr {signer} {options} -out {name}.crt")).await;
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn client_keys() {
    let both = Comparison::new(scratch("kubeconfig-openssl-clients"), member());
    fs::copy(member().pki("ca.key"), both.folder.join("ca.key")).unwrap();
    let try_key = async |name: &str, key: &str, expected: Expected<'_>| {
        both.pair(key, &both.read(&format!("{name}.crt")), &both.read(key), expected).await;
    };
    let remedy = "Have a certificate issued for";
    for (name, key, expected) in [
        ("rsa", "-newkey rsa:2048", Same("rsa")),
        ("p256", P256, Same("p256")),
        ("p384", "-newkey ec -pkeyopt ec_paramgen_curve:P-384", Same("p384")),
        ("p521", P521, Same("p521")),
        ("ed25519", "-newkey ed25519", Same("ed25519")),
        ("rsa1024", "-newkey rsa:1024", OnlyKubectl("RSA key of 1024 bits")),
        (
            "exponent3",
            "-newkey rsa:2048 -pkeyopt rsa_keygen_pubexp:3",
            OnlyKubectl("exponent 65537"),
        ),
        ("ed448", "-newkey ed448", BothRefuse(remedy)),
        ("secp256k1", "-newkey ec -pkeyopt ec_paramgen_curve:secp256k1", BothRefuse(remedy)),
    ] {
        issue(&both.folder, name, key, "ca", "").await;
        try_key(name, &format!("{name}.key"), expected).await;
    }
    for (name, file, conversion, expected) in [
        ("rsa", "pkcs1", "rsa -traditional", Same("rsa")),
        ("p256", "sec1", "ec", Same("p256")),
        ("p521", "sec1-p521", "ec", Same("p521")),
        ("p256", "private-half", "ec -no_public", Same("p256")),
        ("p384", "private-half-p384", "ec -no_public", OnlyKubectl("lacks its public half")),
        ("p256", "compressed", "ec -conv_form compressed", Same("p256")),
        ("p256", "with-text", "pkey -text", Same("p256")),
        ("p256", "encrypted", "pkcs8 -topk8 -passout pass:test", BothRefuse("passphrase")),
        ("p256", "encrypted-sec1", "ec -aes128 -passout pass:test", BothRefuse("passphrase")),
    ] {
        openssl(&both.folder, &format!("{conversion} -in {name}.key -out {file}")).await;
        try_key(name, file, expected).await;
    }
    openssl(&both.folder, "ecparam -name prime256v1 -out parameters").await;
    openssl(&both.folder, "x509 -text -in p256.crt -out described").await;
    let key = both.read("parameters") + &both.read("sec1");
    both.pair("EC PARAMETERS", &both.read("described"), &key, Same("p256")).await;
    both.pair(
        "another P-521 key",
        &both.read("p256.crt"),
        &both.read("p521.key"),
        BothRefuse("does not match"),
    )
    .await;
    both.conclude();
}

/// The API server itself holds the certificates, since Rust's TLS cannot serve most of them.
#[tokio::test]
#[ignore = "needs openssl"]
async fn server_keys() {
    let folder = scratch("kubeconfig-openssl-servers");
    for (name, key) in [("p256-ca", P256), ("p521-ca", P521), ("weak-ca", "-newkey rsa:1024")] {
        let files = format!("-keyout {name}.key -out {name}.crt");
        openssl(&folder, &format!("req -x509 {key} -nodes -subj /CN={name} {files}")).await;
    }
    let weak = OnlyKubectl("RSA key of 1024 bits, which is too weak");
    let cases = [
        ("rsa", "-newkey rsa:2048", "p256-ca", "-sha256", Same("admin")),
        ("p521", P521, "p521-ca", "-sha256", Same("admin")),
        ("p521-sha384", P256, "p521-ca", "-sha384", Same("admin")),
        ("p521-sha512", P256, "p521-ca", "-sha512", Same("admin")),
        ("p256-sha512", P256, "p256-ca", "-sha512", Same("admin")),
        ("sha1", P256, "p256-ca", "-sha1", BothRefuse("with SHA-256")),
        ("weak", "-newkey rsa:1024", "p256-ca", "-sha256", weak),
        ("weak-issuer", P256, "weak-ca", "-sha256", weak),
    ];
    let mut flags = Vec::new();
    for (name, key, ca, digest, _) in cases {
        write(folder.join("names"), format!("subjectAltName=DNS:{name}"));
        issue(&folder, name, key, ca, &format!("{digest} -extfile names")).await;
        let path = folder.join(name).display().to_string();
        flags.push(format!("--tls-sni-cert-key={path}.crt,{path}.key:{name}"));
    }
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let plane = Plane::with_flags("many-certificates", Role::Hub, YEAR, &flags).await;
    let both = Comparison::new(folder, &plane);
    let reach = async |name: &str, ca: &str, expected: Expected<'_>| {
        let cluster =
            json!({"tls-server-name": name, "certificate-authority": format!("{ca}.crt")});
        both.entries(&format!("{name} by {ca}"), cluster, admin_with(json!({})), expected).await;
    };
    for (name, _, ca, _, expected) in cases {
        reach(name, ca, expected).await;
    }
    reach("p521", "p521", Same("admin")).await;
    reach("sha1", "sha1", Same("admin")).await;
    // An authority with the right name and another key.
    for (name, key, ca) in [("p521", P521, "p521-ca"), ("p256-sha512", P256, "p256-ca")] {
        let line =
            format!("req -x509 {key} -nodes -subj /CN={ca} -keyout namesake.key -out namesake.crt");
        openssl(&both.folder, &line).await;
        reach(name, "namesake", BothRefuse("unknown authority")).await;
    }
    both.conclude();
}
