//! MultiClusterServices. Endpoints are only data here: nothing dials their addresses.

use super::*;

const SLICE: Kind = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");

pub(super) fn sharing(providers: &[&str], consumers: &[&str]) -> Value {
    let named = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
    json!({"types": ["CrossCluster"], "providerClusters": named(providers), "consumerClusters": named(consumers)})
}

pub(super) fn service(path: &str) -> Value {
    SERVICE.object(
        path,
        json!({"spec": {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]}}),
    )
}

/// As the cluster's EndpointSlice controller would.
pub(super) async fn set_endpoints(member: &Api, service: &str, addresses: &[&str]) {
    member.until_present(NAMESPACE, &key(service).namespace).await;
    let endpoints: Value =
        addresses.iter().map(|it| json!({"addresses": [it], "nodeName": "node"})).collect();
    let metadata = json!({"labels": {"kubernetes.io/service-name": key(service).name}});
    let slice = json!({"metadata": metadata, "addressType": "IPv4", "ports": [{"name": "http", "port": 8080}], "endpoints": endpoints});
    member
        .objects(SLICE)
        .apply(&SLICE.object(&format!("{service}-own"), slice), "test", true)
        .await
        .unwrap();
}

/// Waits until the hub's slices on the member are these, each as `service provider address`.
pub(super) async fn until_given(member: &Api, namespace: &str, expected: &[&str]) {
    let labels =
        "endpointslice.kubernetes.io/managed-by=endpointslice-dispatch-controller.karmada.io"
            .into();
    let scope = Scope { labels, ..Scope::namespace(namespace) };
    let given = async || {
        let mut all = Vec::new();
        for slice in member.list(SLICE, scope.clone()).await {
            let service = text(&slice["metadata"]["labels"]["kubernetes.io/service-name"]);
            let provider = text(
                &slice["metadata"]["annotations"]["endpointslice.karmada.io/provision-cluster"],
            );
            for endpoint in items(&slice["endpoints"]) {
                assert_eq!(endpoint["nodeName"], Value::Null);
                all.push(format!("{service} {provider} {}", text(&endpoint["addresses"][0])));
            }
        }
        all
    };
    until("the slices", given, |all| all == expected).await;
}

#[tokio::test]
async fn consumers_follow_the_providers_endpoints_and_lose_them_with_their_role() {
    let (team, [one, two, three]) = in_fleet("shared").await;
    team.apply(SHARED_SERVICE, "web", sharing(&["one", "two"], &["two", "three"])).await;
    let why =
        team.until_reason(SHARED_SERVICE, "web", "ServiceApplied", "ServiceAppliedFailed").await;
    assert_says(why, "The hub has no Service shared/web");
    team.put(SERVICE, service("shared/web")).await;
    set_endpoints(&one, "shared/web", &["192.0.2.1"]).await;
    set_endpoints(&one, "shared/other", &["192.0.2.99"]).await;
    set_endpoints(&two, "shared/web", &["192.0.2.2"]).await;
    until_given(&two, "shared", &["web one 192.0.2.1"]).await;
    until_given(&three, "shared", &["web one 192.0.2.1", "web two 192.0.2.2"]).await;
    team.api.until_condition(SHARED_SERVICE, "shared/web", "EndpointSliceDispatched", "True").await;
    assert_says(explained(fleet().hub, "mcs/web", "shared").await, "provider,consumer");

    // What `two` was given does not come back as its own.
    set_endpoints(&one, "shared/web", &["192.0.2.3"]).await;
    until_given(&three, "shared", &["web one 192.0.2.3", "web two 192.0.2.2"]).await;
    until_given(&one, "shared", &[]).await;
    team.apply(SHARED_SERVICE, "web", sharing(&["one"], &["two", "three"])).await;
    until_given(&three, "shared", &["web one 192.0.2.3"]).await;
    team.apply(SHARED_SERVICE, "web", sharing(&["one"], &["three"])).await;
    until_given(&two, "shared", &[]).await;
    team.api.delete(SHARED_SERVICE, "shared/web").await;
    until_given(&three, "shared", &[]).await;
    assert!(!three.get(SERVICE, "shared/web").await.is_null());
}

#[tokio::test]
async fn a_cluster_with_its_own_service_of_that_name_neither_gives_nor_gets_endpoints() {
    let (team, [one, two, three]) = in_fleet("clashing").await;
    two.create(NAMESPACE, "clashing", json!({})).await;
    two.objects(SERVICE).create(&service("clashing/web")).await.unwrap();
    set_endpoints(&two, "clashing/web", &["192.0.2.2"]).await;
    team.put(SERVICE, service("clashing/web")).await;
    team.apply(SHARED_SERVICE, "web", sharing(&["one", "two"], &["two", "three"])).await;
    set_endpoints(&one, "clashing/web", &["192.0.2.1"]).await;
    until_given(&three, "clashing", &["web one 192.0.2.1"]).await;
    let is_named =
        |it: &Value| text(&condition(&it["status"], "ServiceApplied")["message"]).contains("two: ");
    team.api.until(SHARED_SERVICE, "clashing/web", is_named).await;
    pause(1).await;
    until_given(&two, "clashing", &[]).await;
    until_given(&three, "clashing", &["web one 192.0.2.1"]).await;
}

#[tokio::test]
async fn an_agent_may_answer_its_own_queries_but_not_choose_the_question() {
    let (_, cluster) = &fleet().members[0];
    let agent = Api::new(&cluster.identity().await.access());
    let question = json!({"spec": {"service": {"namespace": "shared", "name": "other"}}});
    let created = agent.try_create(QUERY, "one/mine", question.clone()).await;
    let changed = agent.objects(QUERY).merge(&key("one/scheduling"), &question).await;
    let answered =
        agent.objects(QUERY).merge_subresource(&key("two/scheduling"), "status", &json!({})).await;
    for refused in [created, changed, answered] {
        assert_eq!(refused.unwrap_err().code(), Some(403));
    }
}

#[tokio::test]
async fn a_taint_that_evicts_takes_no_shared_service_away() {
    let team = Team::new(paper_hub(), "serving").await;
    team.add_plain(&["a", "b"]).await;
    team.put(SERVICE, service("serving/web")).await;
    team.apply(SHARED_SERVICE, "web", sharing(&["serving-a"], &["serving-b"])).await;
    team.until_works(2).await;
    team.make_evicting("a").await;
    team.set_available("a", "Unknown").await;
    pause(6).await;
    assert_eq!(bound(&team.api.get(BINDING, "serving/web-service").await), "serving-a serving-b");
}
