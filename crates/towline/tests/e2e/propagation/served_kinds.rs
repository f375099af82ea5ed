use super::*;

#[tokio::test]
async fn a_cluster_without_the_kind_is_skipped_until_it_has_it_and_losing_it_withdraws_nothing() {
    const GADGET: Kind = Kind("served.example.com/v1", "Gadget", "gadgets");
    let (team, [one, two, _]) = in_fleet("served").await;
    define(GADGET, &[&team.api]).await;
    team.apply(POLICY, "p", sending(&[GADGET], &["one", "two"], json!({}))).await;
    team.apply(GADGET, "it", json!({"size": 1})).await;
    team.until_told("it-gadget", "without the kind").await;
    team.until_works(0).await;
    for (works, member) in [(1, &one), (2, &two)] {
        define(GADGET, &[member]).await;
        member.until_present(GADGET, "served/it").await;
        assert_eq!(team.propagated().await.len(), works);
    }

    two.delete(CRD, "gadgets.served.example.com").await;
    two.until_gone(CRD, "gadgets.served.example.com").await;
    team.apply(GADGET, "it", json!({"size": 2})).await;
    team.until_told("it-gadget", "the cluster serves no kind Gadget").await;
    assert_eq!(bound(&team.api.get(BINDING, "served/it-gadget").await), "one two");
    assert_eq!(team.propagated().await.len(), 2);
}
