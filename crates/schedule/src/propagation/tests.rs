use std::collections::BTreeMap;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, from_value, json};
use towline_api::{
    binding::BindingSpec, capacity::Capacity, cluster::UNREACHABLE_TAINT, propagation::Placement,
};

use super::*;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn member(name: &str, free: u32, mut cluster: Value) -> Member {
    cluster["metadata"]["name"] = name.into();
    cluster["status"]["clusterClaims"] =
        json!([{"name": "towline.dev/free", "value": format!("pods={free}")}]);
    cluster["spec"]["hubAcceptsClient"] = true.into();
    Member::of(&from_value(cluster).unwrap())
}

fn roomy(free: &[u32]) -> Vec<Member> {
    NAMES.iter().zip(free).map(|(name, free)| member(name, *free, json!({}))).collect()
}

fn down() -> Value {
    json!({"spec": {"taints": [{"key": UNREACHABLE_TAINT, "effect": "NoSelect", "timeAdded": "1970-01-01T00:00:00Z"}]}})
}

fn weighted(weights: &[u32]) -> Value {
    let list: Vec<_> = NAMES
        .iter()
        .zip(weights)
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}))
        .collect();
    json!({"replicaScheduling": {"weightPreference": {"staticWeightList": list}}})
}

fn dynamic() -> Value {
    json!({"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}})
}

fn aggregated() -> Value {
    json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}})
}

fn assigned(
    placement: &Value,
    total: u32,
    members: &[Member],
    held: &[u32],
    adjust: impl Fn(&mut Request<'_>),
) -> Result<Assignment, Refusal> {
    let present = NAMES
        .iter()
        .zip(held)
        .filter(|(_, held)| **held > 0)
        .map(|(name, held)| (name.to_string(), *held))
        .collect();
    let placement = from_value(placement.clone()).unwrap();
    let per_replica = Capacity::of_pod(&json!({}));
    let mut request = request(&placement, total, &per_replica, &present);
    adjust(&mut request);
    request.schedule(members)
}

fn request<'a>(
    placement: &'a Placement,
    total: u32,
    per_replica: &'a Capacity,
    present: &'a Shares,
) -> Request<'a> {
    Request {
        placement,
        replicas: Some(total),
        per_replica,
        uid: "",
        present,
        leaving: Vec::new(),
        term: "",
        is_placement_new: false,
        is_fresh: false,
        now: Timestamp::UNIX_EPOCH,
    }
}

fn shares(
    placement: &Value,
    total: u32,
    members: &[Member],
    held: &[u32],
) -> Result<Vec<u32>, &'static str> {
    let shares =
        assigned(placement, total, members, held, |_| {}).map_err(|refusal| refusal.reason)?.shares;
    Ok(members.iter().map(|member| shares.get(&member.name).copied().unwrap_or(0)).collect())
}

#[test]
fn static_weights_give_karmadas_shares() {
    let rows: [(&[u32], u32, &[u32]); 11] = [
        (&[3, 2, 1], 12, &[6, 4, 2]),
        (&[3, 2, 1], 13, &[7, 4, 2]),
        (&[3, 2, 1], 14, &[7, 5, 2]),
        (&[2, 1, 1, 1], 7, &[3, 2, 1, 1]),
        (&[2, 1, 1, 1], 8, &[3, 2, 2, 1]),
        (&[2, 1, 1, 1], 9, &[3, 2, 2, 2]),
        (&[2, 1], 1, &[1, 0]),
        (&[2, 1], 2, &[1, 1]),
        (&[2, 1], 3, &[2, 1]),
        (&[170, 110, 60], 5, &[2, 2, 1]),
        (&[170, 110, 60], 6, &[3, 2, 1]),
    ];
    for (weights, total, expected) in rows {
        assert_eq!(shares(&weighted(weights), total, &roomy(weights), &[]).unwrap(), expected);
    }
    for (uid, first) in
        [("4858ca61-3ff8-4095-8267-f3d059d8074c", 3), ("d43fdeeb-d750-4e2b-bee3-64eb94534f4c", 2)]
    {
        assert_eq!(
            assigned(&weighted(&[1, 1]), 5, &roomy(&[0, 0]), &[], |request| request.uid = uid)
                .unwrap()
                .shares["a"],
            first
        );
    }
    let mut twice = weighted(&[2]);
    twice["replicaScheduling"]["weightPreference"]["staticWeightList"]
        .as_array_mut()
        .unwrap()
        .push(json!({"targetCluster": {}, "weight": 1}));
    assert_eq!(shares(&twice, 3, &roomy(&[0, 0]), &[]).unwrap(), [2, 1]);
}

#[test]
fn dynamic_and_aggregated_give_karmadas_shares() {
    type Row = (fn() -> Value, u32, &'static [u32], &'static [u32], &'static [u32]);
    let rows: [Row; 10] = [
        (dynamic, 12, &[8, 8, 10], &[], &[4, 4, 4]),
        (dynamic, 12, &[20, 12, 6], &[], &[6, 4, 2]),
        (dynamic, 24, &[10, 10, 10], &[2, 4, 6], &[6, 8, 10]),
        (dynamic, 6, &[1, 1, 1], &[2, 4, 6], &[1, 2, 3]),
        (dynamic, 12, &[3, 3], &[6, 0, 6], &[9, 3]),
        (aggregated, 12, &[6, 8, 10], &[], &[0, 5, 7]),
        (aggregated, 12, &[12, 8, 10], &[], &[12, 0, 0]),
        (aggregated, 24, &[6, 6, 20], &[4, 8, 0], &[10, 14, 0]),
        (aggregated, 24, &[4, 6, 8], &[4, 8, 0], &[7, 12, 5]),
        (aggregated, 6, &[1, 1, 1], &[4, 8, 0], &[0, 6, 0]),
    ];
    for (placement, total, free, held, expected) in rows {
        assert_eq!(
            shares(&placement(), total, &roomy(free), held).unwrap(),
            expected,
            "{free:?} {held:?}"
        );
    }
    assert_eq!(shares(&dynamic(), 12, &roomy(&[3, 3, 3]), &[]), Err("Unschedulable"));
}

#[test]
fn a_dead_cluster_keeps_its_replicas_and_gets_no_more() {
    let members = [member("a", 9, down()), member("b", 9, json!({}))];
    assert_eq!(shares(&weighted(&[1, 1]), 8, &members, &[2, 2]).unwrap(), [2, 6]);
    assert_eq!(shares(&dynamic(), 8, &members, &[2, 2]).unwrap(), [2, 6]);
    assert_eq!(shares(&json!({}), 8, &members, &[2, 2]).unwrap(), [2, 8]);
    assert_eq!(shares(&weighted(&[1, 1]), 8, &members, &[]).unwrap(), [0, 8]);
    assert_eq!(shares(&weighted(&[1]), 8, &members, &[2]), Err("Unschedulable"));
    assert_eq!(shares(&aggregated(), 6, &members, &[8, 4]).unwrap(), [2, 4]);
    assert_eq!(shares(&weighted(&[2, 1]), 1, &members, &[2, 1]).unwrap(), [0, 1]);
    let tolerant = json!({"clusterTolerations": [{"key": "cluster.karmada.io/unreachable", "operator": "Exists"}]});
    assert_eq!(shares(&tolerant, 8, &members, &[]).unwrap(), [8, 8]);
}

#[test]
fn zero_replicas_keep_the_object_and_a_list_that_matches_nothing_is_refused() {
    let zero = assigned(&weighted(&[1, 1]), 0, &roomy(&[0, 0]), &[0, 3], |_| {}).unwrap();
    assert_eq!(zero.shares, Shares::from([("b".into(), 0)]));
    assert_eq!(shares(&weighted(&[1]), 2, &[member("z", 0, json!({}))], &[]), Err("NoClusterFit"));
}

#[test]
fn terms_are_tried_onwards_and_overflow_drains_first() {
    let named = |name: &str| json!({"affinityName": name, "clusterNames": [name]});
    let mut placement = dynamic();
    placement["clusterAffinities"] = json!([named("a"), named("b")]);
    let term = |free: &[u32], from: &'static str, is_fresh| {
        assigned(&placement, 4, &roomy(free), &[], |request| {
            request.term = from;
            request.is_fresh = is_fresh;
        })
        .unwrap()
        .term
    };
    assert_eq!(
        [term(&[1, 9], "", false), term(&[9, 9], "b", false), term(&[9, 9], "b", true)],
        ["b", "b", "a"]
    );
    assert_eq!(shares(&placement, 4, &roomy(&[0, 9]), &[3]), Err("Unschedulable"));
    placement["clusterAffinities"][0]["overflowAffinities"] = json!([named("c")]);
    assert_eq!(shares(&placement, 6, &roomy(&[1, 9, 9]), &[3]).unwrap(), [4, 0, 2]);
    assert_eq!(shares(&placement, 5, &roomy(&[0, 9, 9]), &[4, 0, 2]).unwrap(), [4, 0, 1]);
}

#[test]
fn an_eviction_tries_the_later_terms_and_then_the_earlier_ones() {
    let terms = ["a", "b", "c"].map(|name| json!({"affinityName": name, "clusterNames": [name]}));
    let placement = json!({"clusterAffinities": terms});
    let term = |a: Value, c: Value| {
        let members = [member("a", 0, a), member("b", 0, down()), member("c", 0, c)];
        let outcome = assigned(&placement, 2, &members, &[0, 2], |request| {
            request.term = "b";
            request.leaving = vec!["b"];
        });
        outcome.map(|assignment| assignment.term).map_err(|refusal| refusal.reason)
    };
    assert_eq!(term(json!({}), json!({})), Ok("c".into()));
    assert_eq!(term(json!({}), down()), Ok("a".into()));
    assert_eq!(term(down(), down()), Err("NoClusterFit"));
}

#[test]
fn replicas_that_cannot_be_divided_go_to_the_heaviest_cluster_or_the_one_with_most_room() {
    let whole = |placement: Value, free: &[u32]| {
        let placement = from_value(placement).unwrap();
        let per_replica = Capacity::of_pod(&json!({}));
        let present = Shares::new();
        let members = roomy(free);
        let outcome = request(&placement, 4, &per_replica, &present).schedule_within(
            &members,
            &Limits::default(),
            true,
        );
        outcome.map(|assignment| assignment.shares).map_err(|refusal| refusal.reason)
    };
    let on_b = Ok(Shares::from([("b".to_owned(), 4)]));
    assert_eq!(whole(weighted(&[4, 6]), &[9, 0]), on_b);
    assert_eq!(whole(dynamic(), &[3, 5]), on_b);
    assert_eq!(whole(aggregated(), &[3, 3]), Err("Unschedulable"));
}

#[test]
fn spreading_obeys_each_limit() {
    let sited = |(name, (zone, free)): (&&str, (&str, u32))| {
        member(name, free, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}))
    };
    let members: Vec<_> =
        NAMES.iter().zip([("x", 9), ("y", 5), ("y", 4), ("z", 1)]).map(sited).collect();
    let spread = |mut placement: Value, zones: [u8; 2], clusters: [u8; 2], total, held: &[u32]| {
        let limit = |field, [least, most]: [u8; 2]| json!({"spreadByField": field, "minGroups": least, "maxGroups": most});
        placement["spreadConstraints"] = json!([limit("zone", zones), limit("cluster", clusters)]);
        shares(&placement, total, &members, held)
    };
    assert_eq!(spread(json!({}), [3, 0], [1, 3], 1, &[]).unwrap(), [1, 1, 0, 1]);
    assert_eq!(spread(json!({}), [2, 2], [1, 0], 1, &[]).unwrap(), [1, 1, 1, 0]);
    assert_eq!(spread(json!({}), [1, 1], [2, 0], 1, &[]).unwrap(), [0, 1, 1, 0]);
    assert_eq!(spread(json!({}), [1, 0], [1, 1], 1, &[0, 0, 0, 1]).unwrap(), [0, 0, 0, 1]);
    assert_eq!(spread(dynamic(), [1, 0], [1, 1], 5, &[0, 0, 0, 1]).unwrap(), [5, 0, 0, 0]);
    assert_eq!(spread(weighted(&[1, 1, 1, 1]), [1, 0], [2, 2], 4, &[]).unwrap(), [2, 2, 0, 0]);
    assert_eq!(spread(json!({}), [4, 0], [1, 0], 1, &[]), Err("SchedulerError"));
}

#[test]
fn only_a_taint_that_is_marked_evicts_and_a_toleration_delays_it() {
    let due = |annotation: &str, tolerations: Value| {
        let mut cluster = down();
        cluster["metadata"]["annotations"]["towline.dev/no-execute"] = annotation.into();
        let resource = json!({"apiVersion": "v1", "kind": "Pod", "name": "p"});
        let spec: BindingSpec = from_value(json!({"resource": resource, "clusters": [{"name": "a"}], "placement": {"clusterTolerations": tolerations}})).unwrap();
        let foreseen = failover::foreseen(
            &spec,
            &[member("a", 0, cluster)],
            &BTreeMap::new(),
            Timestamp::UNIX_EPOCH,
        );
        foreseen.first().map(|(due, _)| due.as_second().max(0))
    };
    let key = "cluster.karmada.io/unreachable";
    assert_eq!(due("", json!([])), None);
    assert_eq!(due(UNREACHABLE_TAINT, json!([])), Some(0));
    assert_eq!(
        due(
            key,
            json!([{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}])
        ),
        Some(30)
    );
    assert_eq!(due(key, json!([{"operator": "Exists"}])), None);
}

proptest! {
    #[test]
    fn replicas_add_up_and_scaling_up_takes_none_away(
        strategy in 0..3_usize,
        clusters in prop::collection::vec((1..20_u32, 0..9_u32, prop::bool::weighted(0.2)), 1..6),
        total in 1..70_u32,
    ) {
        let (weights, held): (Vec<_>, Vec<_>) = clusters.iter().map(|cluster| (cluster.0, cluster.1)).unzip();
        let members: Vec<_> = NAMES.iter().zip(&clusters).map(|(name, c)| member(name, c.0, if c.2 { down() } else { json!({}) })).collect();
        let placement = [weighted(&weights), dynamic(), aggregated()].into_iter().nth(strategy).unwrap();
        let room: u32 = clusters.iter().map(|c| c.1 + if c.2 { 0 } else if strategy == 0 { total } else { c.0 }).sum();
        let Ok(shares) = shares(&placement, total, &members, &held) else {
            prop_assert!(room < total);
            return Ok(());
        };
        prop_assert_eq!(shares.iter().sum::<u32>(), total);
        let grows = total >= held.iter().sum();
        for (share, (_, held, is_down)) in shares.iter().zip(&clusters) {
            prop_assert!(if grows { share >= held } else { share <= held }, "{:?}", shares);
            prop_assert!(!is_down || share <= held);
        }
    }
}
