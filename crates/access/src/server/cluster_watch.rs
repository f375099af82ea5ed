//! A watch of Clusters. A cluster appears in it when it is accepted, and goes when it is denied.

use std::{collections::HashSet, sync::Arc};

use http::Response;
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use towline_connect::{RequestError, StreamedBody};
use towline_control::{WatchEvent, json::metadata};

use super::{cluster_list, state::State};
use crate::{
    body_channel::{BodyWriter, Broken, channel},
    cluster_view::{format::Format, object::API_VERSION},
    path,
    refusal::{Refusal, json_stream},
};

const SELECTORS: [&str; 2] = ["labelSelector", "fieldSelector"];
const WATCH_PARAMETERS: [&str; 4] =
    ["labelSelector", "fieldSelector", "allowWatchBookmarks", "timeoutSeconds"];

struct Watch {
    state: Arc<State>,
    format: Format,
    /// The names of the Clusters that the client knows of.
    shown: HashSet<String>,
    writer: BodyWriter,
}

/// It lists first, at the client's version if that names one, to learn which clusters were accepted
/// then. A version that is too old for that gets a 410.
pub(super) async fn answer(
    state: &Arc<State>,
    query: &str,
    format: Format,
) -> Result<Response<StreamedBody>, Refusal> {
    let asks_for_initial_events = path::is_set(query, "sendInitialEvents");
    let resumed = path::parameter(query, "resourceVersion")
        .filter(|version| !["", "0"].contains(&&**version) && !asks_for_initial_events);
    let mut list_query = path::only(query, &SELECTORS);
    if let Some(version) = &resumed {
        let exactly = [("resourceVersion", &**version), ("resourceVersionMatch", "Exact")];
        list_query = path::with_parameters(&list_query, &exactly);
    }
    let list = cluster_list::read(state, &list_query).await?;

    let from_list = [("watch", "true"), ("resourceVersion", &list.version)];
    let watch_query = path::with_parameters(&path::only(query, &WATCH_PARAMETERS), &from_list);
    let events = state.watches.send(cluster_list::request(&watch_query)?).await;
    let events = events.map_err(RequestError::from)?;
    if !events.status().is_success() {
        return Err(
            RequestError::Other(format!("it answered a watch with {}", events.status())).into()
        );
    }

    let (writer, body) = channel();
    let shown = list.clusters.iter().map(|cluster| metadata(cluster, "name").to_owned()).collect();
    let watch = Watch { state: state.clone(), format, shown, writer };
    let initial = if resumed.is_some() { Vec::new() } else { list.clusters };
    let events = events.into_body();
    state.tasks.spawn(async move {
        for cluster in initial {
            watch.send_cluster("ADDED", cluster).await?;
        }
        if asks_for_initial_events {
            let annotations = json!({ "k8s.io/initial-events-end": "true" });
            watch
                .send_bookmark(
                    json!({ "resourceVersion": list.version, "annotations": annotations }),
                )
                .await?;
        }
        watch.follow(events).await
    });
    Ok(json_stream(body))
}

impl Watch {
    async fn follow(mut self, events: StreamedBody) -> Result<(), Broken> {
        let mut lines = StreamReader::new(events.into_data_stream()).lines();
        loop {
            let line = tokio::select! {
                line = lines.next_line() => line.map_err(|_| Broken)?,
                () = self.writer.until_reader_leaves() => return Err(Broken),
            };
            let Some(line) = line else {
                self.writer.finish();
                return Ok(());
            };
            self.pass_on(serde_json::from_str(&line).map_err(|_| Broken)?).await?;
        }
    }

    async fn pass_on(&mut self, event: WatchEvent<'_>) -> Result<(), Broken> {
        if ["ERROR", "BOOKMARK"].contains(&event.type_) {
            let object: Value = serde_json::from_str(event.object.get()).map_err(|_| Broken)?;
            return match event.type_ {
                "ERROR" => self.send("ERROR", object).await,
                _ => {
                    self.send_bookmark(
                        json!({ "resourceVersion": metadata(&object, "resourceVersion") }),
                    )
                    .await
                }
            };
        }
        let Some(cluster) = cluster_list::decode(event.object) else { return Ok(()) };
        let is_shown = event.type_ != "DELETED" && cluster.spec.hub_accepts_client;
        let name = cluster.name_any();
        let was_shown = if is_shown { !self.shown.insert(name) } else { self.shown.remove(&name) };
        let type_ = match (was_shown, is_shown) {
            (false, false) => return Ok(()),
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        self.send_cluster(type_, cluster_list::view(&self.state, &cluster)).await
    }

    async fn send_cluster(&self, type_: &str, cluster: Value) -> Result<(), Broken> {
        self.send(type_, self.format.one(cluster, Timestamp::now())).await
    }

    async fn send_bookmark(&self, metadata: Value) -> Result<(), Broken> {
        let object = match self.format {
            Format::Objects => {
                json!({ "apiVersion": API_VERSION, "kind": "Cluster", "metadata": metadata })
            }
            Format::Table => self.format.many(Vec::new(), metadata, Timestamp::now()),
        };
        self.send("BOOKMARK", object).await
    }

    async fn send(&self, type_: &str, object: Value) -> Result<(), Broken> {
        self.writer.write(format!("{}\n", json!({ "type": type_, "object": object }))).await
    }
}
