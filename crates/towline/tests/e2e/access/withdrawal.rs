//! A stream ends when the cluster or the user loses its rights.

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::Instant;
use towline_api::access::proxy_path;

use super::site::*;
use crate::{support::*, swarm::report};

#[tokio::test]
async fn a_denial_ends_streams_even_if_the_agent_does_not_play_along() {
    let cluster = site().join("access-denied").await;
    let name = &*cluster.name;
    let user = site().user("access-denied", &["get", "create"], &[name]).await;
    let agent = Pid::from_raw(cluster.agent.as_ref().unwrap().id().try_into().unwrap()).unwrap();
    let closures = async || {
        site().replicas[0]
            .process
            .log()
            .matches(r#"no longer accepted cluster="access-denied""#)
            .count()
    };
    for (round, command) in
        [["deny", name].as_slice(), &["deny", name, "--retire"]].into_iter().enumerate()
    {
        user.until_reaches(name).await;
        let held = user.open(&web(name, "hold/denied")).await;
        let session = user.session(&web(name, "hold/denied")).await;
        let denial = site().hub.towline(command);
        // The agent would close its tunnel by itself. A stolen certificate's holder would not.
        kill_process(agent, Signal::STOP).unwrap();
        let started = Instant::now();
        let ended = async {
            tokio::join!(until_cut_off(held), session.until_closed());
            report(format_args!(
                "from the start of a denial to the end of streams: {:.1?}",
                started.elapsed()
            ));
        };
        tokio::join!(denial, ended).0.ok();
        kill_process(agent, Signal::CONT).unwrap();
        web_member().until_open("denied", 0).await;
        user.get(&format!("{}/version", proxy_path(name))).await.is(404, "no accepted cluster");
        until("the hub's word", closures, |count| *count == round + 1).await;
        if round == 0 {
            cluster.accept().await;
        }
    }
}

#[tokio::test]
async fn a_user_who_loses_a_right_loses_the_streams_that_need_it() {
    let cluster = site().join("access-revoked").await;
    let name = &*cluster.name;
    let stays = site().user("access-revoked-stays", &["get", "create"], &[name]).await;
    let leaves = site().user("access-revoked-leaves", &["get", "create"], &[name]).await;
    let demoted = site().user("access-revoked-demoted", &["get", "create"], &[name]).await;
    let mut kept = stays.session(&web(name, "hold/kept")).await;
    let _kept_too = demoted.open(&web(name, "hold/kept")).await;
    let held = leaves.open(&web(name, "hold/revoked")).await;
    let _never_read = leaves.open(&web(name, "flood/revoked")).await;
    let session = demoted.session(&web(name, "hold/revoked")).await;

    let hub = site().hub.api();
    hub.delete(CLUSTER_BINDING, "access-revoked-leaves").await;
    let get_alone = rule(&["cluster.karmada.io"], &["clusters/proxy"], &["get"]);
    hub.patch(CLUSTER_ROLE, "access-revoked-demoted", json!({"rules": [get_alone]})).await;
    let started = Instant::now();
    tokio::join!(until_cut_off(held), session.until_closed());
    report(format_args!(
        "from the loss of a right to the end of its streams: {:.1?}",
        started.elapsed()
    ));
    web_member().until_open("revoked", 0).await;
    assert!(kept.echoes("kept").await);
    assert_eq!(web_member().traffic("kept").open, 2);
}
