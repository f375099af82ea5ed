//! What the API server refuses, tried with a real agent's certificate and a real bootstrap token.

use towline_connect::{Credentials, Link, RequestError};
use towline_control::json::map_at;

use crate::support::*;

const ACCEPTED: &str = "HubAcceptedManagedCluster";
const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";

fn with_token(token: &str) -> Api {
    Api(Link::new(hub().plane.access.route.clone(), Credentials::token(token)).client())
}

#[track_caller]
fn assert_refused(outcome: Result<Value, RequestError>, code: u16, part: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.code(), Some(code), "{error}");
    assert_says(error.to_string(), part);
}

#[tokio::test]
async fn a_bootstrap_token_can_ask_and_no_more() {
    let asker = with_token(&hub().token.expose());
    for name in
        ["kube-system", "default", "managed-clusters", "work", "open-cluster-management-hub"]
    {
        assert_refused(asker.try_create(CLUSTER, name, json!({})).await, 422, "reserved");
    }
    assert_refused(asker.try_create(CLUSTER, "a.b", json!({})).await, 422, "63 lower-case letters");
    for (spec, code, part) in [
        (json!({"hubAcceptsClient": true}), 403, "managedclusters/accept"),
        (json!({"leaseDurationSeconds": 9999}), 403, "over 60 seconds"),
        (json!({"managedClusterClientConfigs": [{"url": "http://plain"}]}), 422, "must be https"),
    ] {
        assert_refused(
            asker.try_create(CLUSTER, "asking", json!({"spec": spec})).await,
            code,
            part,
        );
    }
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "a", "uid": "a"});
    for metadata in
        [json!({"finalizers": ["example.com/hold"]}), json!({"ownerReferences": [owner]})]
    {
        assert_refused(
            asker.try_create(CLUSTER, "asking", json!({"metadata": metadata})).await,
            403,
            "finalizers, owners",
        );
    }
    let hosted =
        json!({"annotations": {"addon.open-cluster-management.io/hosting-cluster-name": "other"}});
    assert_refused(
        asker.try_create(CLUSTER, "asking", json!({"metadata": hosted})).await,
        403,
        "annotations under addon.",
    );
    asker.create(CLUSTER, "asking", json!({})).await;
}

#[tokio::test]
async fn a_cluster_cannot_steer_its_own_standing() {
    let cluster = Cluster::joined("bounded", &[]).await;
    let given = json!({"key": "given", "effect": "NoSelect", "timeAdded": "2020-01-01T00:00:00Z"});
    cluster.hub.until(CLUSTER, "bounded", |c| items(&c["spec"]["taints"]).is_empty()).await;
    cluster
        .hub
        .patch(
            CLUSTER,
            "bounded",
            json!({"spec": {"taints": [given, {"key": "given", "effect": "PreferNoSelect"}]}}),
        )
        .await;
    cluster
        .hub
        .until(CLUSTER, "bounded", |c| {
            c["spec"]["taints"][0] == given && c["spec"]["taints"][1]["timeAdded"].is_string()
        })
        .await;
    cluster
        .hub
        .until_condition(CLUSTER, "bounded", "ManagedClusterConditionClockSynced", "True")
        .await;

    let agent = Api::new(&cluster.identity().await.access());
    let update = async |path: &[&str], key: &str, value: Value| {
        let set = |object: &mut Value| {
            map_at(object, path).insert(key.into(), value.clone());
        };
        agent.try_update(CLUSTER, "bounded", set).await
    };
    assert_refused(update(&["spec"], "taints", json!([])).await, 403, "its own taints");
    assert_refused(
        update(&["spec"], "leaseDurationSeconds", json!(9999)).await,
        403,
        "lease duration",
    );
    assert_refused(update(&["metadata"], "finalizers", json!([])).await, 403, "finalizers");
    assert_refused(
        update(&["metadata", "labels"], "tier", json!("gold")).await,
        403,
        "only its labels under",
    );
    assert_refused(update(&["metadata"], "labels", json!({})).await, 403, "only its labels under");
    assert_refused(
        update(&["metadata", "labels"], SET_LABEL, json!("prod")).await,
        403,
        "managedclustersets/join",
    );
    assert_refused(
        update(&["metadata", "annotations"], "towline.dev/removal", json!("force")).await,
        403,
        "only its annotations",
    );
    update(&["metadata", "labels"], "zone", json!("a")).await.unwrap();
    update(&["metadata", "labels"], "agent.open-cluster-management.io/a", json!("b"))
        .await
        .unwrap();

    // Nothing that it can write hides it from the hub.
    let odd = json!({"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    let mut conditions =
        items(&agent.get(CLUSTER, "bounded").await["status"]["conditions"]).to_vec();
    conditions.push(odd);
    agent
        .patch_status(
            CLUSTER,
            "bounded",
            json!({"conditions": conditions, "capacity": {"cpu": i64::MAX, "memory": "1e999"}}),
        )
        .await;
    let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let fields = json!([{"manager": "odd", "operation": "Apply", "apiVersion": CLUSTER.0, "fieldsType": "FieldsV1", "fieldsV1": deep, "time": "9999-12-31T23:59:59Z"}]);
    let set_fields = async || {
        let mut cluster = agent.get(CLUSTER, "bounded").await;
        cluster["metadata"]["managedFields"] = fields.clone();
        agent.send_text(http::Method::PUT, CLUSTER, ("", "/bounded"), cluster.to_string()).await
    };
    retry_on_conflict(set_fields).await.unwrap();
    hub().towline(&["deny", "bounded"]).await.ok();
    assert_says(hub().towline(&["get", "clusters", "bounded"]).await.ok(), "The hub denies");
}

#[tokio::test]
async fn sets_are_joined_and_bound_only_by_right() {
    let admin = hub().api();
    let user = with_token(&admin.account("default/tenant").await);
    let group = ["cluster.open-cluster-management.io"];
    let mut own_set =
        rule(&group, &["managedclustersets/join", "managedclustersets/bind"], &["create"]);
    own_set["resourceNames"] = json!(["tenant"]);
    admin
        .grant(
            "tenant",
            account_subject("default/tenant"),
            json!([
                rule(&group, &["managedclusters", "managedclustersetbindings"], &["*"]),
                own_set
            ]),
        )
        .await;
    let in_set = |set: &str| json!({"metadata": {"labels": {SET_LABEL: set}}});
    until(
        "the role",
        async || user.try_create(CLUSTER, "tenants", in_set("tenant")).await,
        Result::is_ok,
    )
    .await
    .unwrap();
    assert_refused(
        user.try_create(CLUSTER, "tenants-2", json!({})).await,
        403,
        "managedclustersets/join",
    );
    assert_refused(
        user.objects(CLUSTER).merge(&key("tenants"), &in_set("other")).await,
        403,
        "managedclustersets/join",
    );
    admin.create(CLUSTER, "not-tenants", in_set("other")).await;
    assert_refused(
        user.objects(CLUSTER).merge(&key("not-tenants"), &in_set("tenant")).await,
        403,
        "managedclustersets/join",
    );

    let bind = async |name: &str, set: &str| {
        user.try_create(
            SET_BINDING,
            &format!("default/{name}"),
            json!({"spec": {"clusterSet": set}}),
        )
        .await
    };
    assert_refused(bind("tenant", "other").await, 422, "must have the name of the set");
    assert_refused(bind("other", "other").await, 403, "managedclustersets/bind");
    bind("tenant", "tenant").await.unwrap();
}

#[tokio::test]
async fn a_namespace_in_other_use_is_not_adopted_until_it_is_handed_over() {
    let api = hub().api();
    api.create(NAMESPACE, "payments", json!({})).await;
    api.create(LEASE, "payments/leader", json!({})).await;
    api.create(CLUSTER, "payments", json!({"spec": {"hubAcceptsClient": true}})).await;
    assert_says(
        text(&api.until_condition(CLUSTER, "payments", ACCEPTED, "False").await["message"]),
        "it holds leases",
    );
    assert!(api.list(ROLE_BINDING, towline_control::Scope::namespace("payments")).await.is_empty());
    api.patch(
        NAMESPACE,
        "payments",
        json!({"metadata": {"labels": {"open-cluster-management.io/cluster-name": "payments"}}}),
    )
    .await;
    api.until_condition(CLUSTER, "payments", ACCEPTED, "True").await;

    // What the hub made, it keeps in place.
    let role = "open-cluster-management:managedcluster:payments";
    let rules = api.get(CLUSTER_ROLE, role).await["rules"].clone();
    api.patch(CLUSTER_ROLE, role, json!({"rules": []})).await;
    api.until(CLUSTER_ROLE, role, |live| live["rules"] == rules).await;
    let binding = api.get(ROLE_BINDING, &format!("payments/{role}:work")).await;
    api.delete(ROLE_BINDING, &format!("payments/{role}:work")).await;
    api.until(ROLE_BINDING, &format!("payments/{role}:work"), |live| {
        !live.is_null() && uid(live) != uid(&binding)
    })
    .await;
}

#[tokio::test]
async fn a_cluster_is_not_accepted_into_a_namespace_that_is_being_deleted() {
    let api = hub().api();
    api.create(
        NAMESPACE,
        "fading",
        json!({"metadata": {"labels": {"open-cluster-management.io/cluster-name": "fading"}}}),
    )
    .await;
    api.create(
        CONFIG_MAP,
        "fading/held",
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    )
    .await;
    api.delete(NAMESPACE, "fading").await;
    let accepted = CLUSTER.object("fading", json!({"spec": {"hubAcceptsClient": true}}));
    let refusal = until(
        "a refusal",
        async || api.objects(CLUSTER).dry_run_create(&accepted).await,
        Result::is_err,
    )
    .await;
    assert_refused(refusal, 403, "namespace is being deleted");
    api.create(CLUSTER, "not-fading", json!({"spec": {"hubAcceptsClient": true}})).await;
}

#[tokio::test]
async fn a_work_must_be_well_formed_and_its_author_entitled_to_its_executor() {
    let (admin, manifest) = (hub().api(), config_map("default/a", "1"));
    let spec = |manifests: &[Value]| json!({"spec": {"workload": {"manifests": manifests}}});
    let generated =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "a-"}});
    assert_refused(
        admin.try_create(WORK, "default/bad", spec(&[])).await,
        422,
        "at least one manifest",
    );
    assert_refused(
        admin.try_create(WORK, "default/bad", spec(&[generated])).await,
        422,
        "needs metadata.name",
    );
    assert_refused(
        admin.try_create(WORK, "default/bad", spec(&[manifest.clone(), manifest.clone()])).await,
        422,
        "two manifests",
    );
    for count in [200, 5000] {
        let many: Vec<_> =
            (0..count).map(|n| config_map(&format!("{0}/{0}-{n}", "x".repeat(60)), "")).collect();
        admin
            .objects(WORK)
            .dry_run_create(&WORK.object("default/many", spec(&many)))
            .await
            .unwrap();
    }

    let author = with_token(&admin.account("default/author").await);
    let group = ["work.open-cluster-management.io"];
    let mut own = rule(&group, &["manifestworks"], &["execute-as"]);
    own["resourceNames"] = json!(["system:serviceaccount:apps:own"]);
    admin
        .grant(
            "author",
            account_subject("default/author"),
            json!([rule(&group, &["manifestworks"], &["create", "patch"]), own]),
        )
        .await;
    let run_as = |name: &str| {
        let mut work = spec(std::slice::from_ref(&manifest));
        work["spec"]["executor"] = json!({"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": "apps", "name": name}}});
        work
    };
    until(
        "the role",
        async || author.try_create(WORK, "default/own", run_as("own")).await,
        Result::is_ok,
    )
    .await
    .unwrap();
    assert_refused(
        author.try_create(WORK, "default/other", run_as("other")).await,
        403,
        "execute-as",
    );
    admin.create(WORK, "default/other", run_as("other")).await;
    let edit = async |patch| author.objects(WORK).merge(&key("default/other"), &patch).await;
    assert_refused(edit(spec(&[config_map("default/b", "1")])).await, 403, "execute-as");
    edit(json!({"metadata": {"labels": {"a": "b"}}})).await.unwrap();
}

#[tokio::test]
async fn nobody_is_accepted_before_the_policies_are_in_force_and_foreign_crds_stay() {
    let hub = Hub::bare("unguarded-hub", YEAR).await;
    let api = hub.api();
    for crd in towline_hub::installation::crds(&Default::default()) {
        api.objects(CRD).create(&crd).await.unwrap();
    }
    let name = "managedclusters.cluster.open-cluster-management.io";
    api.until_condition(CRD, name, "Established", "True").await;
    let foreign = api.get(CRD, name).await;
    api.create(NAMESPACE, towline_hub::NAMESPACE, json!({})).await;
    api.create(CLUSTER, "early", json!({"spec": {"hubAcceptsClient": true}})).await;
    hub.run_controller(&["--no-install"]);
    hub.until_logged("is not in force").await;
    assert!(api.get(NAMESPACE, "early").await.is_null());

    hub.run_controller(&["--feature-gates=NilExecutorValidating=true", "--labels=team=a"]);
    api.until_condition(CLUSTER, "early", ACCEPTED, "True").await;
    assert_eq!(api.get(NAMESPACE, "early").await["metadata"]["labels"]["team"], "a");
    assert_eq!(api.get(CRD, name).await, foreign);
    let author = Api(Link::new(
        hub.plane.access.route.clone(),
        Credentials::token(&api.account("default/author").await),
    )
    .client());
    api.grant(
        "author",
        account_subject("default/author"),
        json!([rule(&["*"], &["manifestworks"], &["create"])]),
    )
    .await;
    let work = json!({"spec": {"workload": {"manifests": [config_map("default/a", "1")]}}});
    let refusal =
        async || author.try_create(WORK, "early/any", work.clone()).await.unwrap_err().to_string();
    until("the check of the default executor", refusal, |text| text.contains("execute-as")).await;
}
