//! The dashboard in Chromium: on a hub with fifty applications on every cluster, and on a busy log.

use std::time::Instant;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use towline_control::Scope;
use towline_sandbox::{ControlPlane, LogServer, Program, Proxy, Role, simulate_pods};

use crate::{meter::*, relay::Relay, support::*};

const APPLICATIONS: usize = 50;
const LOADS: usize = 5;
const CHANGES: usize = 9;
/// How long a tab is left open before each reading of memory.
const MINUTES_OPEN: [u64; 3] = [1, 2, 2];
const LINES_PER_TICK: usize = 100;
const TICK: Duration = Duration::from_millis(20);
const PAGES: [(&str, &str); 5] = [
    ("the overview", ""),
    ("the matrix", "?matrix"),
    ("the matrix by label", "?matrix&by=region"),
    ("the applications", "?rollouts"),
    ("one application", "?rollout=default/app-0"),
];

/// One cluster has an agent. The others are only objects, and their works get a copy of its status.
pub(crate) async fn run(size: usize) {
    let (hub, plane) = tokio::join!(
        Hub::start("hub-dashboard", YEAR),
        Plane::start("member-dashboard", Role::Member, YEAR)
    );
    let mut real = Cluster::on(&hub, &plane, "real").await;
    real.join(&[]).await;
    let model = fill(&hub, size).await;
    let api = hub.api();

    let mut figures = Figures::default();
    let started = Instant::now();
    let ui = Ui::start("dashboard", &hub.plane.kubeconfig, &[]).await;
    figures.note("towline ui prints its address, s", started.elapsed().as_secs_f64());
    let browser = Browser::start(&ui.folder).await;
    let measure = async {
        for (name, query) in PAGES {
            note_page(&mut figures, &browser, &ui, name, query).await;
        }
        for (name, query, sign) in
            [("the overview", "", ".grid .warning"), ("the matrix", "?matrix", "td .bad")]
        {
            browser.open(&ui.url(query)).await;
            let mut times = Vec::new();
            for number in 0..CHANGES {
                times.push(time_change(&api, &browser, &model, number, sign).await);
            }
            let worst = times.iter().max().unwrap().as_secs_f64() * 1000.0;
            figures.note(&format!("a failure shows in {name}, ms"), median(times));
            figures.note("  at worst, ms", worst);
        }
        tokio::select! {
            () = note_memory(&mut figures, &browser, &ui, "a changing matrix") => {}
            () = async { for number in 0.. { time_change(&api, &browser, &model, number % (size - 1), "td .bad").await; } } => {}
        }
    };
    tokio::select! {
        () = measure => {}
        () = heartbeats(&api, size) => {}
    }
    browser.quit().await;
    figures.print(&[]);
}

/// Returns the real cluster's work of the first application.
async fn fill(hub: &Hub, size: usize) -> Value {
    let api = hub.api();
    for number in 0..APPLICATIONS {
        let name = format!("app-{number}");
        let manifest = config_map(&format!("default/{name}"), "1").to_string();
        let file = write(hub.plane.folder.join("app.json"), manifest);
        let flags = ["--all-clusters", "--max-concurrency=100%", "--max-failures=100%", "--wait"];
        hub.towline(&[&["apply", &name, "-f", file.to_str().unwrap()], &flags[..]].concat())
            .await
            .ok();
    }
    let models = api.list(WORK, Scope::namespace("real")).await;
    let status = api.get(CLUSTER, "real").await["status"].take();
    let works = Progress::of(&api, WORK, |_| Some(true)).await;
    // The hub writes nothing until all clusters are there, so that it sums up each rollout only once.
    let set_paused = async |verb| {
        for number in 0..APPLICATIONS {
            hub.towline(&["rollout", verb, &format!("app-{number}")]).await.ok();
        }
    };
    set_paused("pause").await;
    for_each(size - 1, async |number| {
        let name = format!("c{number}");
        let metadata = json!({"labels": {"region": format!("r{}", number % 20)}});
        let spec = json!({"hubAcceptsClient": true, "leaseDurationSeconds": 3600});
        api.create(CLUSTER, &name, json!({"metadata": metadata, "spec": spec})).await;
        api.patch_status(CLUSTER, &name, status.clone()).await;
    })
    .await;
    set_paused("resume").await;
    works.until(size * APPLICATIONS).await;
    drop(works);
    for model in &models {
        for_each(size - 1, async |number| {
            let path = format!("c{number}/{}", text(&model["metadata"]["name"]));
            api.patch_status(WORK, &path, model["status"].clone()).await;
        })
        .await;
    }
    for number in 0..APPLICATIONS {
        let is_complete = |it: &Value| is_true(it, "towline.dev/RolloutComplete") == Some(true);
        api.until(REPLICA_SET, &format!("default/app-{number}"), is_complete).await;
    }
    pause(30).await;
    models.into_iter().next().unwrap()
}

/// Renews each cluster's Lease once a minute, as its agent would.
async fn heartbeats(api: &Api, size: usize) {
    let mut turns = tokio::time::interval(Duration::from_secs(60) / size as u32);
    for number in (0..size - 1).cycle() {
        turns.tick().await;
        let renewal = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
        api.patch(LEASE, &format!("c{number}/managed-cluster-lease"), renewal).await;
    }
}

async fn note_page(figures: &mut Figures, browser: &Browser, ui: &Ui, name: &str, query: &str) {
    // The second callback runs once the loaded page has been painted.
    let painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";
    let mut times = Vec::new();
    for _ in 0..LOADS {
        browser.open("about:blank").await;
        // The view that the last load used has then expired.
        pause(6).await;
        browser.open(&ui.url(query)).await;
        times
            .push(Duration::from_secs_f64(browser.value_of(painted).await.as_f64().unwrap() / 1e3));
    }
    figures.note(&format!("{name} is loaded and painted, ms"), median(times));

    let relay = Relay::to(ui.port).await;
    browser.open(&format!("http://127.0.0.1:{}{}{query}", relay.port, ui.path)).await;
    pause(5).await;
    let ui = std::slice::from_ref(&ui.process);
    let before = (relay.bytes(), cpu(ui));
    pause(40).await;
    figures
        .note("  left alone, bytes a second both ways", (relay.bytes() - before.0) as f64 / 40.0);
    figures.note("  and the share of a core for towline ui, %", (cpu(ui) - before.1) / 0.4);
}

/// From the hub's answer to a work's failure until `sign` is on the page. The work then recovers.
async fn time_change(
    api: &Api,
    browser: &Browser,
    model: &Value,
    cluster: usize,
    sign: &str,
) -> Duration {
    let path = format!("c{cluster}/{}", text(&model["metadata"]["name"]));
    let mut failed = model["status"].clone();
    let conditions = failed["conditions"].as_array_mut().unwrap();
    conditions.iter_mut().find(|it| it["type"] == "Applied").unwrap()["status"] = "False".into();
    let until_sign = async |is_there: bool| {
        let wait = format!(
            "new Promise(done => {{ const look = () => !!document.querySelector('{sign}') == {is_there} ? done() : requestAnimationFrame(look); look(); }})"
        );
        browser.value_of(&wait).await;
    };
    api.patch_status(WORK, &path, failed).await;
    let started = Instant::now();
    until_sign(true).await;
    let time = started.elapsed();
    api.patch_status(WORK, &path, model["status"].clone()).await;
    until_sign(false).await;
    time
}

async fn note_memory(figures: &mut Figures, browser: &Browser, ui: &Ui, what: &str) {
    let mut minutes = 0;
    for more in MINUTES_OPEN {
        pause(more * 60).await;
        minutes += more;
        browser.devtools("HeapProfiler.collectGarbage", json!({})).await;
        let heap = browser.devtools("Runtime.getHeapUsage", json!({})).await;
        let nodes = browser.devtools("Memory.getDOMCounters", json!({})).await;
        let bytes = ["usedSize", "embedderHeapUsedSize"].map(|part| heap[part].as_f64().unwrap());
        figures.note(
            &format!("{what} after {minutes} min: the tab's heaps, MiB"),
            (bytes[0] + bytes[1]) / 1048576.0,
        );
        figures.note("  its DOM nodes", nodes["nodes"].as_f64().unwrap());
        figures.note("  towline ui, MiB", memory(std::slice::from_ref(&ui.process), "VmRSS"));
    }
}

/// The pod is simulated, and this process writes its log in the kubelet's place.
pub(crate) async fn on_a_busy_log() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut network = None;
    let adjust = async |plane: &ControlPlane, api_server: Program| {
        let (kubelet, _) = LogServer::start(plane).await.unwrap().destination();
        let (api_server, proxy) =
            plane.limit_pod_network(api_server, [(kubelet, address)].into()).await.unwrap();
        network = Some(proxy);
        api_server
    };
    let plane = Plane::adjusted("member-log", Role::Member, YEAR, adjust).await;
    let acceptor = Proxy::acceptor(&plane.serving_certificate().unwrap()).unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(write_log(BufReader::new(acceptor.accept(socket).await.unwrap())));
        }
    });
    let hub = Hub::bare_for_access("hub-log", YEAR, &[]).await;
    let _replicas = hub.run_replicas(1).await;
    let mut cluster = Cluster::on(&hub, &plane, "shop").await;
    cluster.join(&["--access"]).await;
    let local = plane.api();
    let user = format!("towline:hub:{}", hub.api().whoami().await.unwrap());
    local
        .grant(
            "reader",
            json!({"kind": "User", "name": user}),
            json!([rule(&["*"], &["*"], &["*"])]),
        )
        .await;
    let _pods = simulate_pods(&local.0, None);
    local.until_present(ACCOUNT, "default/default").await;
    local
        .create(
            POD,
            "default/busy",
            json!({"spec": {"containers": [{"name": "main", "image": "busy"}]}}),
        )
        .await;

    let ui = Ui::start("dashboard-log", &hub.plane.kubeconfig, &[]).await;
    let browser = Browser::start(&ui.folder).await;
    browser.open(&ui.url("?pod=default/busy&cluster=shop")).await;
    browser.until_shown("#lines", "request").await;
    let newest = async || {
        browser
            .value_of("Number(document.querySelector('#lines span:last-child').dataset.key)")
            .await
            .as_f64()
            .unwrap()
    };
    let mut figures = Figures::default();
    let first = newest().await;
    let started = Instant::now();
    note_memory(&mut figures, &browser, &ui, "a busy log").await;
    figures.note("lines a second", (newest().await - first) / started.elapsed().as_secs_f64());
    browser.quit().await;
    figures.print(&[]);
}

async fn write_log(
    mut stream: impl AsyncBufReadExt + AsyncWriteExt + Unpin,
) -> std::io::Result<()> {
    while stream.read_line(&mut String::new()).await? > "\r\n".len() {}
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").await?;
    let mut ticks = tokio::time::interval(TICK);
    loop {
        ticks.tick().await;
        let line =
            |_| format!("{0} request {0} {1}\n", jiff::Timestamp::now(), "served ".repeat(10));
        stream.write_all((0..LINES_PER_TICK).map(line).collect::<String>().as_bytes()).await?;
        stream.flush().await?;
    }
}
