//! One agent's view of the shared member, so that a rollout's one manifest is an object of its own
//! for each. Every request goes to the real server, with two changes: the namespace in that
//! manifest stands for the agent's own, and the agent sees only its own namespace and records.

use futures::{TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::{Client, client::Body};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use crate::support::*;

pub(super) const NAMESPACE: &str = "workloads";

pub(super) fn of(member: &Client, own: &str) -> Client {
    let (member, own) = (member.clone(), own.to_owned());
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (member, own) = (member.clone(), own.clone());
        async move {
            let (mut head, body) = request.into_parts();
            let [shown, real] =
                [NAMESPACE, &own].map(|namespace| format!("\"namespace\":\"{namespace}\""));
            let mut body =
                String::from_utf8_lossy(&body.collect_bytes().await?).replace(&shown, &real);
            let mut uri = head
                .uri
                .to_string()
                .replace(&format!("/namespaces/{NAMESPACE}/"), &format!("/namespaces/{own}/"));
            // The server hands each event to every watch that spans all namespaces, whatever its labels.
            for plural in ["configmaps", "secrets"] {
                uri = uri.replace(
                    &format!("/api/v1/{plural}?"),
                    &format!("/api/v1/namespaces/{own}/{plural}?"),
                );
            }
            uri = uri.replace(
                "/appliedmanifestworks?",
                &format!("/appliedmanifestworks?labelSelector=agent%3D{own}&"),
            );
            // Each list would scan every agent's records in etcd, which no real cluster has to do.
            if uri.contains("/appliedmanifestworks?") && !uri.contains("resourceVersion=") {
                uri += "&resourceVersion=0";
            }
            if uri.ends_with("/appliedmanifestworks") {
                let mut record: Value = serde_json::from_str(&body).unwrap();
                record["metadata"]["labels"]["agent"] = own.into();
                body = record.to_string();
            }
            head.uri = uri.parse().unwrap();
            let (head, body) = member
                .send(http::Request::from_parts(head, body.into_bytes().into()))
                .await?
                .into_parts();
            let lines =
                StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)).lines();
            let lines = stream::try_unfold(lines, async |mut lines| {
                Ok::<_, std::io::Error>(lines.next_line().await?.map(|line| (line, lines)))
            });
            let frames = lines.map_ok(move |line| {
                Frame::data(hyper::body::Bytes::from(line.replace(&real, &shown) + "\n"))
            });
            Ok::<_, kube::Error>(http::Response::from_parts(head, StreamBody::new(frames)))
        }
    });
    #[expect(clippy::disallowed_methods, reason = "it wraps a client that connect has made")]
    Client::new(service, "default")
}
