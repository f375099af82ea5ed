//! What Towline costs on real API servers, beside OCM and Karmada where `OCM_BIN` and `KARMADA_BIN`
//! name their programs.
//! `docs/performance.md` has the method and the results.

#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "it is run by hand")]

mod access;
mod addons;
mod agent;
mod applications;
mod dashboard;
mod events;
mod hub;
mod large_work;
mod meter;
mod propagation;
mod reactions;
mod relay;
mod slow_link;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
#[path = "../../tests/e2e/swarm/mod.rs"]
mod swarm;

use std::{env, io, os::unix::process::CommandExt, process::Command, time::Duration};

/// The program that the image holds.
const TOWLINE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../dist/towline");
const IS_BENCHMARK: bool = true;
const CONTAINERFILE: &str = include_str!("../../../../Containerfile");
const PARTS: [&str; 20] = [
    "access",
    "addons",
    "agent",
    "app-agent",
    "app-hub",
    "app-objects",
    "copies",
    "dashboard",
    "dashboard-log",
    "hub",
    "interpreters",
    "large-work",
    "propagation",
    "reactions",
    "reroute",
    "rest",
    "slow-link",
    "swarm",
    "taint",
    "tunnels",
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    restart_with_image_environment().unwrap();
    let build = ["build", "--profile=dist", "--package=towline", "--no-default-features"];
    assert!(Command::new(env!("CARGO")).args(build).status().unwrap().success());
    let megabytes = std::fs::metadata(TOWLINE).unwrap().len() as f64 / 1e6;
    println!("the image's program takes {megabytes:.1} MB");
    let mut parts: Vec<String> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if parts.is_empty() {
        parts = PARTS.map(String::from).into();
    }
    for part in parts {
        let (name, size) = part
            .split_once('=')
            .map_or((&*part, 1000), |(name, size)| (name, size.parse().unwrap()));
        println!("\n== {name}, size {size}");
        match name {
            "access" => access::on_one_cluster().await,
            "addons" => addons::run(size).await,
            "agent" => agent::run(size).await,
            "app-agent" => applications::on_one_cluster().await,
            "app-hub" => applications::on_the_hub(size).await,
            "app-objects" => applications::by_objects(size).await,
            "copies" => events::copies(size).await,
            "dashboard" => dashboard::run(size).await,
            "dashboard-log" => dashboard::on_a_busy_log().await,
            "hub" => hub::run(size).await,
            "interpreters" => propagation::run_with_scripts(size).await,
            "large-work" => large_work::run(size).await,
            "propagation" => propagation::run(size).await,
            "reactions" => reactions::run(size).await,
            "reroute" => swarm::run_with(swarm_of(size), &[]).await,
            "rest" => reactions::rest().await,
            "slow-link" => slow_link::run().await,
            "swarm" => swarm::run(swarm_of(size)).await,
            "taint" => events::taint(size).await,
            "tunnels" => access::in_a_swarm(size).await,
            _ => {
                return println!(
                    "usage: cargo bench --bench cost -- [PART[=SIZE]]..., with any of {PARTS:?}"
                );
            }
        }
    }
}

fn swarm_of(agents: usize) -> swarm::Terms {
    swarm::Terms {
        agents,
        lease_seconds: 20,
        outage: Duration::from_secs(120),
        limit: Duration::from_secs(600),
    }
}

/// The programs that are measured inherit the Containerfile's `ENV` from this process.
fn restart_with_image_environment() -> io::Result<()> {
    let setting = CONTAINERFILE.lines().find_map(|line| line.strip_prefix("ENV ")).unwrap();
    let (name, value) = setting.split_once('=').unwrap();
    if env::var_os(name).is_none() {
        let mut again = Command::new(env::current_exe().unwrap());
        return Err(again.args(env::args_os().skip(1)).env(name, value).exec());
    }
    Ok(())
}
