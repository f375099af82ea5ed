//! A hub that offers access, a member, and users who send raw requests.

use std::{path::PathBuf, sync::LazyLock};

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use towline_api::access::proxy_path;
use towline_connect::{Access, Credentials, StreamedBody, StreamingLink, Upgrade};
use towline_pki::Authority;

use crate::support::*;

pub(super) struct Site {
    pub(super) hub: Hub,
    pub(super) replicas: Vec<Pod>,
}

/// The tests share them, so they live on a thread of their own.
fn shared<T: Send + Sync>(start: impl AsyncFnOnce() -> T + Send + 'static) -> &'static T {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            sender.send(&*Box::leak(Box::new(start().await))).unwrap();
            std::future::pending::<()>().await;
        });
    });
    receiver.recv().unwrap()
}

pub(super) fn web_member() -> &'static WebMember {
    static MEMBER: LazyLock<&WebMember> =
        LazyLock::new(|| shared(async || WebMember::start("access-member").await));
    &MEMBER
}

/// It has one replica.
pub(super) fn site() -> &'static Site {
    static SITE: LazyLock<&Site> =
        LazyLock::new(|| shared(async || Site::start("access-hub", 1, YEAR, &[]).await));
    &SITE
}

impl Site {
    /// `flags` are for the API server.
    pub(super) async fn start(
        name: &str,
        replicas: usize,
        certificate_lifetime: &str,
        flags: &[&str],
    ) -> Self {
        let hub = Hub::bare_for_access(name, certificate_lifetime, flags).await;
        Self { replicas: hub.run_replicas(replicas).await, hub }
    }

    /// Not yet started.
    pub(super) async fn cluster(&self, name: &str) -> Cluster<'_> {
        Cluster::on(&self.hub, &web_member().plane, name).await
    }

    /// A cluster that consents, once it has its tunnel.
    pub(super) async fn join(&self, name: &str) -> Cluster<'_> {
        let mut cluster = self.cluster(name).await;
        cluster.join(&["--access"]).await;
        cluster.hub.until_condition(CLUSTER, name, TUNNEL, "True").await;
        cluster
    }

    /// Someone in the group `staff`, with no rights anywhere.
    pub(super) fn stranger(&self, name: &str) -> User {
        self.member_of(name, "staff")
    }

    pub(super) fn member_of(&self, name: &str, group: &str) -> User {
        let plane = &self.hub.plane;
        let [certificate, key] =
            ["ca.crt", "ca.key"].map(|file| std::fs::read(plane.pki(file)).unwrap());
        let issued =
            Authority::load(&certificate, &key).unwrap().issue_client(name, group).unwrap();
        let credentials = Credentials::certificate(issued.certificate, issued.key);
        User::new(name, &Access { credentials, ..plane.access.clone() }, plane)
    }

    /// Someone who may use `verbs` to reach these clusters, and may do anything there.
    pub(super) async fn user(&self, name: &str, verbs: &[&str], clusters: &[&str]) -> User {
        let user = self.stranger(name);
        let mut reach = rule(&["cluster.karmada.io"], &["clusters/proxy"], verbs);
        reach["resourceNames"] = json!(clusters);
        self.hub.api().grant(name, json!({"kind": "User", "name": name}), json!([reach])).await;
        until_allowed(
            &self.hub.plane,
            name,
            verbs[0],
            &format!("clusters.cluster.karmada.io/{}", clusters.first().unwrap_or(&"any")),
            "proxy",
        )
        .await;
        make_administrator(name).await;
        user
    }

    /// Sends the API server's calls for one APIService to this replica, as a Service may.
    pub(super) async fn direct(&self, api_service: &str, replica: usize) {
        let port = self.replicas[replica].access_port;
        self.hub
            .api()
            .patch(API_SERVICE, api_service, json!({"spec": {"service": {"port": port}}}))
            .await;
    }
}

pub(super) async fn make_administrator(hub_user: &str) {
    let name = format!("towline:hub:{hub_user}");
    let plane = &web_member().plane;
    plane
        .api()
        .grant(&name, json!({"kind": "User", "name": name}), json!([rule(&["*"], &["*"], &["*"])]))
        .await;
    until_allowed(plane, &name, "get", "pods/web", "proxy").await;
}

/// An API server's authorizer learns of a binding a moment after it is stored.
async fn until_allowed(plane: &Plane, user: &str, verb: &str, object: &str, subresource: &str) {
    let (resource, name) = object.split_once('/').unwrap();
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name});
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    let reviews = plane.api().objects(Kind("authorization.k8s.io/v1", "", "subjectaccessreviews"));
    until(
        "the binding",
        async || reviews.create(&review).await.unwrap(),
        |it| it["status"]["allowed"] == true,
    )
    .await;
}

pub(super) struct User {
    pub(super) link: StreamingLink,
    pub(super) api: Api,
    pub(super) kubeconfig: PathBuf,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) headers: HeaderMap,
    pub(super) text: String,
}

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// An upgraded connection to the web pod, which sends back each line.
pub(super) struct Session(pub(super) BufReader<Box<dyn Socket>>);

pub(super) fn request(method: &str, path: &str, headers: &[(&str, &str)]) -> Request<StreamedBody> {
    let start = Request::builder().method(method).uri(path);
    let request =
        headers.iter().fold(start, |request, (name, value)| request.header(*name, *value));
    request.body(StreamedBody::default()).unwrap()
}

/// The path on the hub of one of the web pod's actions.
pub(super) fn web(cluster: &str, action: &str) -> String {
    format!("{}{WEB}/{action}", proxy_path(cluster))
}

impl User {
    pub(super) fn new(name: &str, access: &Access, plane: &Plane) -> Self {
        let text = access.credentials.kubeconfig(name, std::slice::from_ref(&access.route));
        let kubeconfig =
            write(plane.folder.join(format!("user-{}.kubeconfig", name.replace('/', "-"))), text);
        Self { link: access.streaming_link(), api: Api::new(access), kubeconfig }
    }

    pub(super) async fn send(&self, request: Request<StreamedBody>) -> Answer {
        Answer::read(self.link.send(request).await.unwrap()).await
    }

    pub(super) async fn get(&self, path: &str) -> Answer {
        self.send(request("GET", path, &[])).await
    }

    pub(super) async fn until_reaches(&self, cluster: &str) {
        let version = format!("{}/version", proxy_path(cluster));
        until("access", async || self.get(&version).await, |answer| answer.code == 200).await;
    }

    /// A response whose body is still to come.
    pub(super) async fn open(&self, path: &str) -> StreamedBody {
        let response = self.link.send(request("GET", path, &[])).await.unwrap();
        assert_eq!(response.status(), 200, "{:?}", Answer::read(response).await);
        response.into_body()
    }

    /// It asks for a WebSocket, unless `headers` say otherwise. The text of a 101 is all that follows it.
    pub(super) async fn upgrade(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        match self.start_upgrade(path, headers).await {
            Upgrade::Refused(response) => Answer::read(response).await,
            Upgrade::Switched { headers, mut socket, .. } => {
                let mut bytes = Vec::new();
                let _ = tokio::io::copy(&mut socket, &mut bytes).await;
                Answer { code: 101, headers, text: String::from_utf8(bytes).unwrap() }
            }
        }
    }

    #[expect(clippy::panic, reason = "the test needs the session")]
    pub(super) async fn session(&self, path: &str) -> Session {
        match self.start_upgrade(path, &[]).await {
            Upgrade::Switched { socket, .. } => Session(BufReader::new(Box::new(socket))),
            Upgrade::Refused(response) => panic!("{:?}", Answer::read(response).await),
        }
    }

    async fn start_upgrade(&self, path: &str, headers: &[(&str, &str)]) -> Upgrade {
        let mut request = request("GET", path, headers).map(drop);
        request.headers_mut().entry("upgrade").or_insert("websocket".parse().unwrap());
        self.link.upgrade(request).await.unwrap()
    }

    /// With kubectl on its PATH, and a home of its own.
    pub(super) async fn towline(&self, args: &[&str]) -> Ran {
        run(&mut self.command(args)).await
    }

    pub(super) fn command(&self, args: &[&str]) -> tokio::process::Command {
        let mut towline = command(TOWLINE);
        towline.arg("--kubeconfig").arg(&self.kubeconfig).args(args);
        towline
            .env("PATH", template_programs())
            .env("HOME", self.kubeconfig.with_extension("home"));
        towline
    }
}

impl Answer {
    async fn read(response: Response<StreamedBody>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into();
        Self { code: head.status.as_u16(), headers: head.headers, text }
    }

    /// Its JSON, if it is that.
    #[track_caller]
    pub(super) fn is(&self, code: u16, part: &str) -> Value {
        assert_eq!(self.code, code, "{}", self.text);
        let json: Value = serde_json::from_str(&self.text).unwrap_or_default();
        assert_says(json["message"].as_str().unwrap_or(&self.text), part);
        json
    }
}

impl Session {
    /// Whether a line still comes back.
    pub(super) async fn echoes(&mut self, word: &str) -> bool {
        let _ = self.0.write_all(format!("{word}\n").as_bytes()).await;
        let _ = self.0.flush().await;
        let mut line = String::new();
        while self.0.read_line(&mut line).await.is_ok_and(|count| count > 0) {
            if line.ends_with(&format!("{word}\n")) {
                return true;
            }
        }
        false
    }

    pub(super) async fn until_closed(mut self) {
        let mut nowhere = tokio::io::sink();
        let _ =
            tokio::time::timeout(LIMIT, tokio::io::copy(&mut self.0, &mut nowhere)).await.unwrap();
    }
}

/// Reads a stream until it has sent `part`, and returns all that came.
pub(super) async fn until_sent(body: &mut StreamedBody, part: &str) -> String {
    let mut text = String::new();
    while !text.contains(part) {
        let frame = tokio::time::timeout(LIMIT, body.frame()).await.unwrap();
        text += str::from_utf8(frame.unwrap().unwrap().data_ref().unwrap()).unwrap();
    }
    text
}

/// A stream that is cut off must not pass for one that is complete.
pub(super) async fn until_cut_off(body: StreamedBody) {
    assert!(tokio::time::timeout(LIMIT, body.collect()).await.unwrap().is_err());
}
