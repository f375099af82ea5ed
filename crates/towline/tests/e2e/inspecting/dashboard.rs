use std::path::PathBuf;

use towline_connect::Route;
use towline_sandbox::{Process, Program, free_port};

use crate::support::*;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const HOSTILE: [&str; 4] = [
    "<script>window.harmed = 1</script>",
    "\"><img src=x onerror='window.harmed = 1'>",
    "</dd></main><a href=\"javascript:window.harmed = 1\">&lt;b&gt;</a>",
    "<meta http-equiv=refresh content=\"0; url=/elsewhere\"><style>* { display: none }</style>",
];

struct Ui {
    process: Process,
    port: u16,
    path: String,
    folder: PathBuf,
}

impl Ui {
    async fn start(name: &str, route: &Route) -> Self {
        let (folder, port) = (scratch(name), free_port(None).unwrap());
        let kubeconfig = write(folder.join("kubeconfig"), paper_hub().plane.admin_by(route));
        let program = Program::new("ui", TOWLINE, &folder)
            .args(["ui"])
            .flag("port", port.to_string())
            .flag("kubeconfig", kubeconfig);
        let (process, start) =
            (world().group.start(program).unwrap(), format!("http://127.0.0.1:{port}"));
        let log = until(
            "its address",
            async || process.log(),
            |log| log.contains(&start) && log.ends_with('\n'),
        )
        .await;
        Self { path: log.split_once(&start).unwrap().1.trim().to_owned(), process, port, folder }
    }

    fn url(&self, query: &str) -> String {
        format!("http://127.0.0.1:{}{}{query}", self.port, self.path)
    }
}

#[tokio::test]
async fn it_answers_only_its_own_host_and_token_and_shows_no_secret() {
    let team = Team::new(paper_hub(), "guarded").await;
    team.add_plain(&["a"]).await;
    let secret = SECRET.object("default/login", json!({"stringData": {"password": "hunter2"}}));
    team.api
        .create(WORK, "guarded-a/w", json!({"spec": {"workload": {"manifests": [secret]}}}))
        .await;
    let way = Way::new(&paper_hub().plane, "http", true).await;
    let (ui, other) =
        tokio::join!(Ui::start("guarded-ui", &way.route), Ui::start("another-ui", &way.route));
    let page = http_get(ui.port, "localhost", &format!("{}?cluster=guarded-a", ui.path)).await;
    assert!(page.contains("Secret default/login") && page.contains("default-src 'none'"), "{page}");
    assert!(
        !["hunter2", ENCODED_PASSWORD, "ada:"].iter().any(|secret| page.contains(secret)),
        "{page}"
    );
    for (host, path, code) in [
        ("rebound.example", &*ui.path, "421"),
        ("127.0.0.1.example", &ui.path, "421"),
        ("localhost", "/", "403"),
        ("localhost", &other.path, "403"),
    ] {
        let answer = http_get(ui.port, host, path).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {code}")) && !answer.contains("guarded"),
            "{answer}"
        );
    }
    assert!(tokio::net::TcpStream::connect(("127.0.0.2", ui.port)).await.is_err());
    assert_eq!(way.direct_connections(), 0);
}

#[tokio::test]
#[ignore = "needs the packages chromium and chromium-driver"]
async fn in_chromium_it_is_live_keyed_themed_and_shows_text_as_text() {
    let team = Team::new(paper_hub(), "shown").await;
    let claims = json!([{"name": "towline.dev/agent-version", "value": HOSTILE[0]}, {"name": "towline.dev/proxy", "value": HOSTILE[1]}]);
    for short in ["a", "b"] {
        team.add(short, json!({}), json!({"clusterClaims": claims})).await;
    }
    let annotations: serde_json::Map<_, _> = HOSTILE
        .iter()
        .enumerate()
        .map(|(index, value)| (format!("note-{index}"), json!(value)))
        .collect();
    team.change("b", json!({"metadata": {"annotations": annotations}})).await;
    team.place("p", json!({"numberOfClusters": 1}), "a").await;
    let template = json!({"workload": {"manifests": [config_map("default/c", "1")]}});
    team.apply(
        REPLICA_SET,
        "r",
        json!({"placementRefs": [{"name": "p"}], "manifestWorkTemplate": template}),
    )
    .await;
    let way = Way::new(&paper_hub().plane, "http", true).await;
    let mut ui = Ui::start("shown-ui", &way.route).await;
    let browser = Browser::start(&ui.folder).await;

    browser.open(&ui.url("")).await;
    browser.press("/shown-").await;
    until(
        "the filter",
        async || browser.value_of("document.querySelectorAll('.grid a').length").await,
        |count| *count == 2,
    )
    .await;
    browser.until_shown(".node", HOSTILE[1]).await;
    browser.press(&[TAB, RIGHT, ENTER].concat()).await;
    browser.until_shown("h1", "shown-b").await;
    for value in HOSTILE {
        browser.until_shown("#annotations", value).await;
    }
    let mut lie = stated("towline.dev/Lie", "True");
    lie["message"] = HOSTILE[3].into();
    team.api.patch_status(CLUSTER, "shown-b", json!({"conditions": [stated("ManagedClusterJoined", "True"), stated(AVAILABLE, "True"), lie]})).await;
    browser.until_shown("#conditions", HOSTILE[3]).await;
    assert_eq!(browser.value_of("[window.harmed, document.querySelectorAll('main :is(script, img, style, meta, [href^=java])').length]").await, json!([null, 0]));
    assert_eq!(browser.value_of("performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length").await, 0);

    let background =
        async || browser.value_of("getComputedStyle(document.body).backgroundColor").await;
    let light = background().await;
    browser.photograph(ui.folder.join("light.png")).await;
    browser
        .devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
        )
        .await;
    assert_ne!(background().await, light);
    browser.photograph(ui.folder.join("dark.png")).await;
    browser.press(&(TAB.repeat(4) + ENTER)).await;
    assert_eq!(background().await, light);

    browser.open(&ui.url("?rollout=shown/r")).await;
    assert_says(browser.until_shown(".group", "shown-a").await, "Group 0");
    browser.open(&ui.url("?placement=shown/p")).await;
    browser.until_shown("#reasons", "outranked").await;
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await, json!([]));
    way.block();
    browser.until_shown("#lost", "denied CONNECT").await;
    way.unblock();
    until(
        "the hub's return",
        async || browser.value_of("document.getElementById('lost') === null").await,
        |is_back| *is_back == true,
    )
    .await;
    ui.process.kill();
    browser.until_shown("#gone", "has lost towline ui").await;
    browser.quit().await;
}
