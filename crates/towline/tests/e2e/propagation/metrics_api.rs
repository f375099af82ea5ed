//! A metrics API on loopback, which a cluster's API server reaches through an APIService.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use http_body_util::Full;
use hyper::{body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use towline_control::lock;
use towline_pki::Authority;
use towline_sandbox::Proxy;

use crate::support::*;

const GROUPS: [(&str, &str); 2] =
    [("metrics.k8s.io", "v1beta1"), ("custom.metrics.k8s.io", "v1beta2")];

pub(super) struct MetricsApi {
    cluster: Api,
    /// The items of each list, by its path.
    lists: Arc<Mutex<HashMap<String, Value>>>,
}

impl MetricsApi {
    pub(super) async fn register(cluster: &Api) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let api = Self { cluster: cluster.clone(), lists: Arc::default() };
        tokio::spawn(serve(listener, api.lists.clone()));
        let service = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
        cluster.create(SERVICE, "kube-system/metrics", service).await;
        for (group, version) in GROUPS {
            let service = json!({"namespace": "kube-system", "name": "metrics", "port": port});
            let spec = json!({"group": group, "version": version, "service": service, "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 100});
            let name = format!("{version}.{group}");
            cluster.create(API_SERVICE, &name, json!({"spec": spec})).await;
            cluster.until_condition(API_SERVICE, &name, "Available", "True").await;
        }
        api
    }

    /// An APIService that nobody serves would hold up the deletion of other tests' namespaces.
    pub(super) async fn unregister(self) {
        for (group, version) in GROUPS {
            self.cluster.delete(API_SERVICE, &format!("{version}.{group}")).await;
        }
    }

    /// `path` follows `/apis/`.
    pub(super) fn set(&self, path: &str, items: Value) {
        lock(&self.lists).insert(format!("/apis/{path}"), items);
    }
}

async fn serve(listener: TcpListener, lists: Arc<Mutex<HashMap<String, Value>>>) {
    let issued =
        Authority::generate("metrics").unwrap().issue_server("metrics", &["localhost"]).unwrap();
    let acceptor = Proxy::acceptor(&issued).unwrap();
    loop {
        let handshake = acceptor.accept(listener.accept().await.unwrap().0);
        let lists = lists.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &lock(&lists))))
        });
        tokio::spawn(async move {
            if let Ok(stream) = handshake.await {
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
    }
}

fn answer(path: &str, lists: &HashMap<String, Value>) -> http::Response<Full<Bytes>> {
    let discovered = GROUPS.map(|(group, version)| format!("{group}/{version}"));
    let discovered = discovered.into_iter().find(|it| path == format!("/apis/{it}"));
    let (code, body) = match (discovered, lists.get(&path.replace("%2A", "*"))) {
        (Some(version), _) => (
            200,
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": []}),
        ),
        (_, Some(items)) => (200, json!({"metadata": {}, "items": items})),
        _ => (
            404,
            json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "message": "not found", "code": 404}),
        ),
    };
    let response =
        http::Response::builder().status(code).header("content-type", "application/json");
    response.body(body.to_string().into()).unwrap()
}
