use std::collections::BTreeSet;

use futures::future::join_all;

use super::*;

#[tokio::test]
async fn templates_that_are_created_together_obey_affinity_and_anti_affinity() {
    let team = Team::new(paper_hub(), "grouped").await;
    team.add_plain(&["a", "b", "c"]).await;
    let groups = json!({"affinity": {"groupByLabelKey": "with"}, "antiAffinity": {"groupByLabelKey": "apart"}});
    let placement = json!({"workloadAffinity": groups, "spreadConstraints": [{"maxGroups": 1}]});
    team.apply(POLICY, "p", team.within(json!({"placement": placement}))).await;
    let clusters_of = async |label: &str, count: usize| {
        let create = async |number| {
            let mut template = team.needing_cpus(&format!("{label}{number}"), 1, 1);
            template["metadata"]["labels"] = json!({label: "shop"});
            team.put(DEPLOYMENT, template).await;
            bound(&team.until_told(&format!("{label}{number}-deployment"), "\"Scheduled\"").await)
        };
        BTreeSet::from_iter(join_all((0..count).map(create)).await)
    };
    let together = clusters_of("with", 6).await;
    assert!(together.len() == 1 && !together.contains(""), "{together:?}");
    let apart = Vec::from_iter(clusters_of("apart", 4).await);
    assert_eq!(apart, ["", "grouped-a=1", "grouped-b=1", "grouped-c=1"]);

    // The one that was left out takes the place of one that goes.
    let bindings = team.api.list(BINDING, Scope::namespace("grouped")).await;
    let name = |is_placed: bool| {
        let binding = bindings.iter().find(|it| bound(it).is_empty() != is_placed).unwrap();
        text(&binding["spec"]["resource"]["name"])
    };
    team.until_told(&format!("{}-deployment", name(false)), "apart=shop").await;
    team.api.delete(DEPLOYMENT, &team.path(name(true))).await;
    let waiting = team.path(&format!("{}-deployment", name(false)));
    team.api.until(BINDING, &waiting, |it| !bound(it).is_empty()).await;
}
