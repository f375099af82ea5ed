//! Lets the tests against Open Cluster Management show as ignored where its programs are missing.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(ocm)");
    println!("cargo::rerun-if-env-changed=OCM_BIN");
    if std::env::var_os("OCM_BIN").is_some_and(|folder| !folder.is_empty()) {
        println!("cargo::rustc-cfg=ocm");
    }
}
