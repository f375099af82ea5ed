//! Lets the tests that need other people's programs or files show as ignored where those are missing.

fn main() {
    for (name, variable) in [
        ("ocm", "OCM_BIN"),
        ("sample_apps", "TOWLINE_SAMPLE_APPS"),
        ("released", "TOWLINE_RELEASED"),
    ] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        println!("cargo::rerun-if-env-changed={variable}");
        if std::env::var_os(variable).is_some_and(|path| !path.is_empty()) {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
