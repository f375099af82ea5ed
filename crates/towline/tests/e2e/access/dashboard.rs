//! From a failure in the dashboard down to a pod's Events and log, as a team's member.

use towline_control::Scope;
use towline_sandbox::simulate_pods;

use super::site::*;
use crate::support::*;

const EVENT: Kind = Kind("v1", "Event", "events");
const HOSTILE: &str = "<img src=x onerror='window.harmed = 1'>";

/// A team whose application crashes on its one cluster, and the address of a pod's page.
async fn crashing(name: &str) -> (Ui, Cluster<'static>, String, impl Sized) {
    let hub = &site().hub;
    let cluster = site().join(name).await;
    hub.api().create(SET, name, json!({})).await;
    hub.towline(&["label", name, &format!("{SET_LABEL}={name}"), "--overwrite"]).await.ok();
    let team = format!("{name}-team");
    let grant = ["grant", &team, "--group", &team, "--clusterset", name, "--namespaces", &team];
    hub.towline(&grant).await.ok();
    let rights = format!("team-{team}");
    hub.towline(&["rollout", "status", &rights, "-n=open-cluster-management-hub"]).await.ok();
    let member = site().member_of(&team, &team);
    member.until_reaches(name).await;

    let pods = simulate_pods(&cluster.local.0, Some(&team));
    let till = deployment(&format!("{team}/till"), "till:simulate-crash");
    let file = write(cluster.folder.join("till.json"), till.to_string());
    let apply =
        ["apply", "till", "-n", &team, "-f", file.to_str().unwrap(), "--all-clusters", "--wait"];
    member.towline(&apply).await.fails_with("has stopped");
    let pod = cluster.local.list(POD, Scope::namespace(&team)).await.remove(0);
    let pod = text(&pod["metadata"]["name"]);
    let involved = json!({"kind": "Pod", "namespace": team, "name": pod});
    let event = json!({"involvedObject": involved, "type": "Warning", "reason": "BackOff", "message": HOSTILE});
    cluster.local.create(EVENT, &format!("{team}/back-off"), event).await;
    let ui = Ui::start(&format!("{name}-ui"), &member.kubeconfig, &["-n", &team]).await;
    (ui, cluster, format!("?pod={team}/{pod}&cluster={name}"), pods)
}

#[tokio::test]
async fn a_member_sees_its_own_part_down_to_the_log_and_no_further() {
    let (ui, _cluster, pod, _pods) = crashing("drill").await;
    let overview =
        ["Rollout drill-team/till", "drill failed", "Routes 1 of 1 cluster", "manifestworks"];
    ui.until_says("", &overview).await;
    assert_says(ui.get("?matrix").await, "drill, drill-team/till: Failed, revision 1");
    let on_cluster = ["CrashLoopBackOff", "drill-team/till-", "it last exited with code 1"];
    ui.until_says("?rollout=drill-team/till&cluster=drill", &on_cluster).await;
    ui.until_says(&pod, &["BackOff", "&lt;img src=x", "Started till:simulate-crash."]).await;
    ui.until_says(&format!("{pod}&previous=1"), &["Exited with code 1."]).await;

    let refused = ["Reading the pod has failed", "gate of rights", "kubectl create"];
    let page = ui.until_says("?pod=default/web&cluster=drill", &refused).await;
    assert!(!page.contains("end of the log"), "{page}");
    ui.until_says("?pod=drill-team/../../x&cluster=drill", &["It is not in the part"]).await;
}

#[tokio::test]
#[ignore = "needs the packages chromium and chromium-driver, and AXE_JS"]
async fn in_chromium_three_links_lead_from_the_first_page_to_the_log() {
    let (ui, _cluster, _, _pods) = crashing("clicked").await;
    let browser = Browser::start(&ui.folder).await;
    browser.open(&ui.url("")).await;
    for link in ["#troubles a", "#causes a", "#pods a"] {
        browser.until_shown(link, "clicked").await;
        browser.value_of(&format!("document.querySelector('{link}').click()")).await;
    }
    browser.until_shown("#events", HOSTILE).await;
    browser.until_shown("#lines", "Started till:simulate-crash.").await;
    browser.assert_harmless_and_accessible(&ui.folder, "pod").await;
    browser.quit().await;
}
