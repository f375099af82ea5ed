//! What access through the hub costs, beside the same calls made directly.

use std::time::Instant;

use http::Request;
use http_body_util::BodyExt;
use towline_api::access::proxy_path;
use towline_connect::{StreamedBody, StreamingLink};
use towline_sandbox::Process;

use crate::{meter::*, support::*, swarm};

const LIST_OBJECTS: usize = 300;
const LIST_OBJECT_BYTES: usize = 100_000;
const DOWNLOAD_BYTES: usize = 1 << 30;
/// The reader pauses this long after each MiB, so that every buffer on the way stays full.
const READER_PAUSE: Duration = Duration::from_millis(50);

pub(crate) async fn on_one_cluster() {
    let (hub, member) = tokio::join!(
        Hub::bare_for_access("access-hub", YEAR, &[]),
        WebMember::start("access-member")
    );
    let replicas = hub.run_replicas(1).await;
    let hub_process = std::slice::from_ref(&replicas[0].process);
    let everything = json!([rule(&["*"], &["*"], &["*"])]);
    member
        .plane
        .api()
        .grant("admin-of-hub", json!({"kind": "User", "name": "towline:hub:admin"}), everything)
        .await;
    let mut figures = Figures::default();
    let mut cluster = Cluster::on(&hub, &member.plane, "edge").await;
    cluster.join(&[]).await;
    for (what, flags) in [("without access", &[][..]), ("with an idle tunnel", &["--access"])] {
        cluster.start(flags);
        pause(20).await;
        figures.note_memory(&format!("in the agent {what}"), cluster.agent.as_slice());
    }
    let direct = Target { link: member.plane.access.streaming_link(), prefix: String::new() };
    let through_hub =
        Target { link: hub.plane.access.streaming_link(), prefix: proxy_path("edge") };

    let random = || {
        std::iter::repeat_with(fastrand::alphanumeric).take(LIST_OBJECT_BYTES).collect::<String>()
    };
    for_each(LIST_OBJECTS, async |number| {
        cluster
            .local
            .create(
                CONFIG_MAP,
                &cluster.here(&format!("m{number}")),
                json!({"data": {"key": random()}}),
            )
            .await;
    })
    .await;
    let list = "/api/v1/namespaces/edge/configmaps";
    for (what, path, encoding, rounds) in [
        ("a small read", "/api/v1/namespaces/edge", "identity", 301),
        ("a 30 MB list as kubectl asks for it", list, "gzip", 11),
        ("a 30 MB list without compression", list, "identity", 11),
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            times[0].push(direct.time(path, encoding).await);
            times[1].push(through_hub.time(path, encoding).await);
        }
        let [directly, tunnelled] = times.map(median);
        figures.note(&format!("{what}, directly, ms"), directly);
        figures.note("  through the hub, ms", tunnelled);
    }
    download(
        &through_hub,
        [("hub", hub_process), ("agent", cluster.agent.as_slice())],
        &mut figures,
    )
    .await;
    figures.print(&[]);
}

struct Target {
    link: StreamingLink,
    prefix: String,
}

impl Target {
    async fn open(&self, path: &str, encoding: &str) -> StreamedBody {
        let request =
            Request::get(format!("{}{path}", self.prefix)).header("accept-encoding", encoding);
        let response =
            self.link.send(request.body(StreamedBody::default()).unwrap()).await.unwrap();
        assert_eq!(response.status(), 200);
        response.into_body()
    }

    async fn time(&self, path: &str, encoding: &str) -> Duration {
        let started = Instant::now();
        let mut body = self.open(path, encoding).await;
        while body.frame().await.transpose().unwrap().is_some() {}
        started.elapsed()
    }
}

async fn download(target: &Target, processes: [(&str, &[Process]); 2], figures: &mut Figures) {
    let own_memory = || processes.map(|(_, process)| memory(process, "RssAnon"));
    let mut samples = vec![own_memory()];
    let mut body = target.open(&format!("{WEB}/bytes/{DOWNLOAD_BYTES}"), "identity").await;
    let mut bytes = 0;
    while let Some(frame) = body.frame().await {
        bytes += frame.unwrap().data_ref().unwrap().len();
        if bytes >> 20 >= samples.len() {
            tokio::time::sleep(READER_PAUSE).await;
            samples.push(own_memory());
        }
    }
    assert_eq!(bytes, DOWNLOAD_BYTES);
    for (index, (name, _)) in processes.into_iter().enumerate() {
        let most = samples.iter().map(|sample| sample[index]).fold(0.0, f64::max);
        figures.note(
            &format!("the {name}'s own memory before a 1 GiB download, MiB"),
            samples[0][index],
        );
        figures.note("  at most while a slow reader takes it, MiB", most);
    }
}

/// The agents join before any tunnel can open, so the rise in the hub's memory is the tunnels'.
pub(crate) async fn in_a_swarm(agents: usize) {
    let terms = swarm::Terms {
        agents,
        lease_seconds: 20,
        outage: Duration::ZERO,
        limit: Duration::from_secs(600),
    };
    let mut figures = Figures::default();
    let note = |when: &str, hub: &Pod| {
        let hub = std::slice::from_ref(&hub.process);
        figures.note_memory(&format!("in the hub {when}"), hub);
        figures.note("  its peak so far, MiB", memory(hub, "VmHWM"));
    };
    swarm::access::run(terms, note).await;
    figures.print(&[]);
}
