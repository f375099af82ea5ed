//! What the caches of one process ask of a server together.

use towline_connect::{Access, Credentials};
use towline_control::{Cache, Scope, SharedList};

use crate::support::*;

#[tokio::test]
async fn caches_that_start_together_share_one_list_and_then_follow_their_own_objects() {
    let admin = member().api();
    admin.create(NAMESPACE, "one-list", json!({})).await;
    let credentials = Credentials::token(&admin.account("one-list/reader").await);
    let rules = json!([rule(&[""], &[CONFIG_MAP.2], &["get", "list", "watch"])]);
    admin.grant("one-list", account_subject("one-list/reader"), rules).await;
    let reader = Api::new(&Access { credentials, ..member().access.clone() });
    let put = async |name: &str, labels: Value| {
        let path = format!("one-list/{name}");
        admin.create(CONFIG_MAP, &path, json!({"metadata": {"labels": labels}})).await
    };
    put("red", json!({"one-list": "", "red": ""})).await;
    put("plain", json!({"one-list": ""})).await;
    put("other", json!({})).await;
    let may_read = async || reader.objects(CONFIG_MAP).get(&key("one-list/red")).await.is_ok();
    until("the reader's rights", may_read, |may| *may).await;

    let list = SharedList::default();
    let start = |labels: &str| {
        Cache::start(reader.objects(CONFIG_MAP), Scope::labels(labels), |_| Some(()))
            .filled_from(&list)
    };
    let names = async |cache: &Cache<()>| {
        cache.synced().await;
        Vec::from_iter(cache.all().into_iter().map(|(key, _)| key.name))
    };
    let lists = || {
        let requests = member().requests_of("system:serviceaccount:one-list:reader");
        requests.iter().filter(|request| *request == "list configmaps").count()
    };
    let (red, rest) = (start("one-list,red"), start("one-list,!red"));
    assert_eq!(names(&red).await, ["red"]);
    assert_eq!(names(&rest).await, ["plain"]);
    assert_eq!(lists(), 1);

    admin.patch(CONFIG_MAP, "one-list/plain", json!({"metadata": {"labels": {"red": ""}}})).await;
    until("its arrival", async || names(&red).await, |names| *names == ["plain", "red"]).await;
    until("its departure", async || names(&rest).await, Vec::is_empty).await;

    assert_eq!(names(&start("one-list")).await, ["plain", "red"]);
    assert_eq!(lists(), 2);
}
