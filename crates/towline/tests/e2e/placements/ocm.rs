//! OCM's scheduler and ours, each on a hub of its own, given the same random fleet and Placements.

use fastrand::Rng;
use towline_control::{Scope, install};

use super::*;

const CLUSTERS: usize = 130;
const PLACEMENTS: usize = 60;
const SETS: [&str; 3] = ["one", "two", "unbound"];
const ZONES: [&str; 3] = ["east", "west", "north"];

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    rng.choice(options).unwrap()
}

fn some(rng: &mut Rng, most: usize, mut one: impl FnMut(&mut Rng) -> Value) -> Vec<Value> {
    (0..rng.usize(..=most)).map(|_| one(rng)).collect()
}

/// `PreferNoSelect` and `spreadPolicy` are left out: OCM ignores them.
fn cluster(rng: &mut Rng) -> (Value, Value) {
    let taint = |rng: &mut Rng| json!({"key": pick(rng, &["gpu", "old"]), "value": pick(rng, &["", "yes"]), "effect": pick(rng, &["NoSelect", "NoSelectIfNew"]), "timeAdded": "2020-01-01T00:00:00Z"});
    let labels = json!({SET_LABEL: pick(rng, &["one", "one", "one", "one", "two", "two", "unbound"]), "zone": pick(rng, &ZONES), pick(rng, &["tier", "other"]): rng.u8(..3).to_string()});
    let resources = json!({"cpu": format!("{}m", rng.u32(1..40) * 250), pick(rng, &["memory", "memory", "pods"]): format!("{}{}", rng.u32(1..900), pick(rng, &["Mi", "Gi", "G"]))});
    let claims = json!([{"name": "region", "value": pick(rng, &ZONES)}]);
    let taints = if rng.u8(..4) == 0 { some(rng, 2, taint) } else { Vec::new() };
    (
        json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}),
        json!({"allocatable": resources, "capacity": resources, "clusterClaims": claims}),
    )
}

fn facts(rng: &mut Rng) -> Value {
    let term = |rng: &mut Rng, key| match pick(rng, &["In", "NotIn", "NotIn", "Exists"]) {
        "Exists" => {
            json!({"key": pick(rng, &[key, "tier"]), "operator": pick(rng, &["Exists", "DoesNotExist"])})
        }
        operator => json!({"key": key, "operator": operator, "values": [pick(rng, &ZONES)]}),
    };
    json!({"labelSelector": {"matchExpressions": some(rng, 1, |rng| term(rng, "zone"))}, "claimSelector": {"matchExpressions": some(rng, 1, |rng| term(rng, "region"))}})
}

fn placement(rng: &mut Rng) -> Value {
    let expressions = [
        "int(managedCluster.metadata.labels.tier) > 0",
        "quantity(managedCluster.status.allocatable.cpu).isLessThan(quantity('7'))",
        "managedCluster.scores('load').exists(s, s.value > -50)",
        "managedCluster.metadata.name.matches('[0-6]$')",
    ];
    let predicate = |rng: &mut Rng| {
        let mut selector = facts(rng);
        selector["celSelector"] =
            json!({"celExpressions": some(rng, 1, |rng| pick(rng, &expressions).into())});
        json!({"requiredClusterSelector": selector})
    };
    let toleration = |rng: &mut Rng| match rng.u8(..4) {
        0 => json!({"operator": "Exists", "effect": pick(rng, &["NoSelect", "NoSelectIfNew"])}),
        1 => {
            json!({"key": "gpu", "operator": "Exists", "tolerationSeconds": rng.choice([1, 2_000_000_000])})
        }
        _ => json!({"key": pick(rng, &["gpu", "old"]), "value": pick(rng, &["", "yes"])}),
    };
    let prioritizer = |rng: &mut Rng| match pick(
        rng,
        &["Balance", "ResourceAllocatableCPU", "ResourceAllocatableMemory", ""],
    ) {
        "" => {
            json!({"scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "cpu"}}, "weight": rng.i8(-3..=3)})
        }
        name => json!({"scoreCoordinate": {"builtIn": name}, "weight": rng.i8(-3..=3)}),
    };
    let group = |rng: &mut Rng| json!({"groupName": pick(rng, &["canary", "early"]), "groupClusterSelector": facts(rng)});
    let size =
        [json!("100%"), json!("100%"), json!(format!("{}%", rng.u8(7..100))), json!(rng.u8(9..50))];
    let mut spec = json!({
        "clusterSets": some(rng, 2, |rng| pick(rng, &SETS).into()),
        "predicates": some(rng, 2, predicate),
        "tolerations": some(rng, 2, toleration),
        "prioritizerPolicy": {"mode": pick(rng, &["Additive", "Exact"]), "configurations": some(rng, 3, prioritizer)},
        "decisionStrategy": {"groupStrategy": {"decisionGroups": some(rng, 2, group), "clustersPerDecisionGroup": rng.choice(size)}},
    });
    if rng.u8(..4) > 0 {
        spec["numberOfClusters"] = rng.u8(..40).into();
    }
    spec
}

/// All that a reader of the decisions goes by.
async fn outcome(api: &Api, name: &str) -> Value {
    let is_decided = |placement: &Value| !condition(&placement["status"], SATISFIED).is_null();
    let status =
        api.until(PLACEMENT, &format!("default/{name}"), is_decided).await["status"].take();
    let pages = api
        .list(PAGE, Scope::labels(format!("cluster.open-cluster-management.io/placement={name}")))
        .await;
    let pages: Vec<_> = pages
        .iter()
        .map(|page| {
            json!([
                page["metadata"]["name"],
                page["metadata"]["labels"],
                items(&page["status"]["decisions"])
            ])
        })
        .collect();
    let reasons = [SATISFIED, MISCONFIGURED].map(|type_| &condition(&status, type_)["reason"]);
    json!([reasons, status["numberOfSelectedClusters"], status["decisionGroups"], pages])
}

#[tokio::test]
async fn both_schedulers_decide_alike_on_a_random_fleet() {
    let seed = std::env::var("TOWLINE_FLEET_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (ours, theirs) =
        tokio::join!(Hub::bare("our-scheduler", YEAR), Hub::bare("ocms-scheduler", YEAR));
    let apis = [ours.api(), theirs.api()];
    for api in &apis {
        let rng = &mut Rng::with_seed(seed);
        install::crds(&api.0, &towline_api::hub_crds()).await.unwrap();
        for set in SETS {
            api.create(SET, set, json!({})).await;
        }
        for set in &SETS[..2] {
            api.create(
                SET_BINDING,
                &format!("default/{set}"),
                json!({"spec": {"clusterSet": set}}),
            )
            .await;
        }
        for name in (0..CLUSTERS).map(|number| format!("c{number}")) {
            let ((object, status), score) = (cluster(rng), format!("{name}/load"));
            api.create(CLUSTER, &name, object).await;
            api.patch_status(CLUSTER, &name, status).await;
            if rng.bool() {
                api.create(NAMESPACE, &name, json!({})).await;
                api.create(SCORE, &score, json!({})).await;
                api.patch_status(
                    SCORE,
                    &score,
                    json!({"scores": [{"name": "cpu", "value": rng.i8(-100..=100)}]}),
                )
                .await;
            }
        }
    }
    ours.run_controller(&["--no-install", "--controllers=placement"]);
    let program =
        ocm("placement", "controller", &theirs.plane.folder, &theirs.plane.kubeconfig, "default");
    let _scheduler = world().group.start(program).unwrap();
    let (rng, mut selected) = (&mut Rng::with_seed(seed), 0);
    for name in (0..PLACEMENTS).map(|number| format!("p{number}")) {
        let (spec, path) = (placement(rng), format!("default/{name}"));
        for api in &apis {
            api.create(PLACEMENT, &path, json!({"spec": spec})).await;
        }
        let both = async || (outcome(&apis[0], &name).await, outcome(&apis[1], &name).await);
        let (agreed, _) =
            until(&format!("seed {seed}, {spec}"), both, |(ours, theirs)| ours == theirs).await;
        selected += agreed[1].as_u64().unwrap();
        // Its decisions stay, for Balance to count, and a later one's cannot move them.
        let frozen =
            json!({"cluster.open-cluster-management.io/experimental-scheduling-disable": "true"});
        for api in &apis {
            api.patch(PLACEMENT, &path, json!({"metadata": {"annotations": frozen}})).await;
        }
    }
    assert!(
        selected > 5 * PLACEMENTS as u64,
        "the Placements select too little to tell: {selected}"
    );
}
