//! Settings that depend on the machine or on the profile, which a manifest cannot hold.

use std::env;

fn main() {
    enable_tests_with_outside_files();
    if is_for_image() {
        link_for_little_memory();
    }
}

/// The tests that need other people's programs or files show as ignored where those are missing.
fn enable_tests_with_outside_files() {
    for (name, variable) in [
        ("ocm", "OCM_BIN"),
        ("sample_apps", "TOWLINE_SAMPLE_APPS"),
        ("karmada_source", "KARMADA_SOURCE"),
        ("released", "TOWLINE_RELEASED"),
    ] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        println!("cargo::rerun-if-env-changed={variable}");
        if env::var_os(variable).is_some_and(|path| !path.is_empty()) {
            println!("cargo::rustc-cfg={name}");
        }
    }
}

/// Only the image's profile optimises for size. Other builds may have any linker and C library.
fn is_for_image() -> bool {
    let is = |variable: &str, wanted: &str| env::var(variable).is_ok_and(|value| value == wanted);
    is("OPT_LEVEL", "s") && is("CARGO_CFG_TARGET_OS", "linux")
}

fn link_for_little_memory() {
    println!("cargo::rerun-if-changed=code-order.ld");
    println!("cargo::rustc-link-arg-bins=-T{}/code-order.ld", env!("CARGO_MANIFEST_DIR"));
    // The loader reads every relocation. This compact form of them needs glibc 2.36.
    println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
}
