//! The pages in Chromium.

use super::shops::*;
use crate::support::*;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const DOWN: &str = "\u{e015}";
const FOCUSED: &str = "document.activeElement.getAttribute('aria-label')";
const HOSTILE: [&str; 4] = [
    "<script>window.harmed = 1</script>",
    "\"><img src=x onerror='window.harmed = 1'>",
    "</dd></main><a href=\"javascript:window.harmed = 1\">&lt;b&gt;</a>",
    "<meta http-equiv=refresh content=\"0; url=/elsewhere\"><style>* { display: none }</style>",
];

#[tokio::test]
#[ignore = "needs the packages chromium and chromium-driver, and AXE_JS"]
async fn in_chromium_it_is_live_keyed_and_accessible_and_shows_text_as_text() {
    let shops = Shops::new("shown", &[1, 2]).await;
    let team = &shops.team;
    let claims = json!([{"name": "towline.dev/agent-version", "value": HOSTILE[0]}, {"name": "towline.dev/proxy", "value": HOSTILE[1]}]);
    for name in ["shown-r1", "shown-r2"] {
        team.api.patch_status(CLUSTER, name, json!({"clusterClaims": claims})).await;
    }
    let annotations =
        (0..).zip(HOSTILE).map(|(index, value)| (format!("note-{index}"), json!(value)));
    let annotations: serde_json::Map<_, _> = annotations.collect();
    team.change("r2", json!({"metadata": {"annotations": annotations}})).await;
    for value in ["1", "2"] {
        shops.roll(value, json!({})).await;
        shops.report(1, value, None).await;
        shops.report(2, value, None).await;
        team.until_reason(REPLICA_SET, "r", towline_api::replica_set::ROLLOUT, "Complete").await;
    }
    let plane = &paper_hub().plane;
    let way = Way::new(plane, "http", true).await;
    let kubeconfig = write(scratch("shown").join("kubeconfig"), plane.admin_by(&way.route));
    let mut ui = Ui::start("shown-ui", &kubeconfig, &["-n=shown"]).await;
    let browser = Browser::start(&ui.folder).await;

    keys_keep_their_place(&browser, &ui).await;
    the_matrix_is_live_and_shared_with_its_filters(&browser, &ui, &shops).await;
    every_page_is_accessible_text(&browser, &ui).await;
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await, json!([]));

    browser.set_size(375, 400).await;
    browser.open(&ui.url("?cluster=shown-r2")).await;
    browser.value_of("scrollTo(0, document.body.scrollHeight)").await;
    way.block();
    browser.until_shown("#lost", "denied CONNECT").await;
    let in_view =
        "scrollY > 400 && document.getElementById('lost').getBoundingClientRect().top == 0";
    browser.until_value(in_view, true).await;
    way.unblock();
    browser.until_value("document.getElementById('lost')", Value::Null).await;
    ui.process.kill();
    browser.until_shown("#gone", "has lost towline ui").await;
    browser.quit().await;
}

async fn type_filter(browser: &Browser, filter: &str) {
    browser.press(&format!("/{filter}")).await;
    until_drawn_for(browser, filter).await;
}

/// Each letter asks for a page, and one for half a word may lack the links that the next keys need.
async fn until_drawn_for(browser: &Browser, filter: &str) {
    browser.until_value("document.getElementById('filter').defaultValue", filter).await;
}

async fn keys_keep_their_place(browser: &Browser, ui: &Ui) {
    browser.open(&ui.url("")).await;
    type_filter(browser, "shops=shown").await;
    browser.press(ENTER).await;
    browser.until_shown("#matches", "2 of 2").await;
    browser.until_value("document.activeElement.id", "filter").await;
    browser.until_shown(".node", HOSTILE[1]).await;
    browser.press(&[TAB, RIGHT].concat()).await;
    let name = "getComputedStyle(document.activeElement, '::after').content";
    browser.until_value(name, "\"shown-r2: Available\"").await;
    browser.press(ENTER).await;
    for value in HOSTILE {
        browser.until_shown("#annotations", value).await;
    }
    browser.post("/back", json!({})).await;
    browser.until_value(FOCUSED, "shown-r2: Available").await;
    browser.until_value("document.getElementById('filter').value", "shops=shown").await;
}

async fn the_matrix_is_live_and_shared_with_its_filters(browser: &Browser, ui: &Ui, shops: &Shops) {
    browser.open(&ui.url("?matrix")).await;
    // This matches nothing, so the table has to come back for the whole word.
    type_filter(browser, "ri").await;
    browser.until_shown("#matches", "0 of").await;
    browser.press("ng").await;
    until_drawn_for(browser, "ring").await;
    // The stops are three more filters, the application, and the first cluster.
    browser.press(&format!("{}{RIGHT}{DOWN}", TAB.repeat(5))).await;
    browser.until_value(FOCUSED, "shown-r2, shown/r: Healthy, revision 2").await;
    // The cluster moves to the top, and the focus goes along.
    shops.report(2, "2", Some(&HOSTILE.concat())).await;
    browser.until_value(FOCUSED, "shown-r2, shown/r: Failed, revision 2").await;
    browser.until_value("document.activeElement.closest('tr').sectionRowIndex", 0).await;

    let requests = "performance.getEntriesByType('resource').length";
    pause(2).await;
    let before = browser.value_of(requests).await.as_u64().unwrap();
    pause(4).await;
    assert!(browser.value_of(requests).await.as_u64().unwrap() <= before + 1);

    let permissions = json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]});
    browser.devtools("Browser.grantPermissions", permissions).await;
    let clipboard = "navigator.clipboard.readText()";
    browser.value_of("document.getElementById('share').focus()").await;
    browser.press(ENTER).await;
    browser.until_value(clipboard, "towline ui -n shown --view 'matrix=&q=ring'").await;
    browser.open(&ui.url("?rollout=shown/r")).await;
    browser.until_shown(".advice", "rollout status").await;
    let command = browser.value_of("document.querySelector('.command code').textContent").await;
    browser.value_of("document.querySelector('.copy').focus()").await;
    browser.press(ENTER).await;
    browser.until_value(clipboard, command).await;
}

async fn every_page_is_accessible_text(browser: &Browser, ui: &Ui) {
    for (name, query, words) in [
        ("overview", "", HOSTILE[2]),
        ("cluster", "?cluster=shown-r2", HOSTILE[3]),
        ("applications", "?rollouts", "shown/r"),
        ("application", "?rollout=shown/r", "Changes since 1"),
        ("work", "?rollout=shown/r&cluster=shown-r2", "Secret default/login"),
        ("difference", "?diff=shown/r&from=1&to=2", "(after)"),
        ("matrix", "?matrix&by=ring", "ring=rest"),
        ("propagation", "?propagation", "Nothing is propagated"),
        ("placement", "?placement=shown/p", "It selects 2 of"),
        ("fleet", "?fleet", HOSTILE[0]),
    ] {
        browser.open(&ui.url(query)).await;
        browser.until_shown("main", words).await;
        browser.assert_harmless_and_accessible(&ui.folder, name).await;
    }
    let background = "getComputedStyle(document.body).backgroundColor";
    let before = browser.value_of(background).await;
    browser.value_of("document.getElementById('theme').focus()").await;
    browser.press(ENTER).await;
    assert_ne!(browser.value_of(background).await, before);
}
