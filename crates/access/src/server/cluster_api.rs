//! Get, list, update and patch of Clusters. Each becomes a request for ManagedClusters.

use std::sync::Arc;

use http::{Method, Request, Response, header, request::Parts};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use towline_api::cluster::ManagedCluster;
use towline_connect::StreamedBody;
use towline_control::{Key, Objects, json::map_at, typed};

use super::{caller::Caller, cluster_list, cluster_watch, review::Right, state::State};
use crate::{
    cluster_view::{edit, format::Format},
    path,
    refusal::{Refusal, json_response},
};

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_WRITE_ATTEMPTS: usize = 5;
const NO_CREATE_OR_DELETE: &str = "a Cluster is a view of a ManagedCluster. To add a cluster run towline join, and to remove one run towline remove";
const LIST_PARAMETERS: [&str; 6] = [
    "labelSelector",
    "fieldSelector",
    "limit",
    "continue",
    "resourceVersion",
    "resourceVersionMatch",
];

enum Change {
    Replace(Value),
    Merge(Value),
}

pub(super) async fn of_all(
    state: &Arc<State>,
    head: Parts,
) -> Result<Response<StreamedBody>, Refusal> {
    if head.method != Method::GET {
        return Err(Refusal::MethodNotAllowed(NO_CREATE_OR_DELETE));
    }
    let format = Format::asked_in(&head.headers);
    let query = head.uri.query().unwrap_or_default();
    if path::is_set(query, "watch") {
        return cluster_watch::answer(state, query, format).await;
    }
    let list = cluster_list::read(state, &path::only(query, &LIST_PARAMETERS)).await?;
    let metadata = json!({ "resourceVersion": list.version, "continue": list.next });
    Ok(json_response(&format.many(list.clusters, metadata, Timestamp::now())))
}

pub(super) async fn of_one(
    state: &State,
    caller: &Caller,
    name: &str,
    request: Request<StreamedBody>,
) -> Result<Response<StreamedBody>, Refusal> {
    let (head, body) = request.into_parts();
    let cluster = match head.method {
        Method::GET => read(state, name).await?,
        Method::PUT | Method::PATCH => {
            Right::patch_managed_cluster(name)
                .require(&state.client, caller, "a change of a Cluster")
                .await?;
            let is_dry_run =
                path::parameter(head.uri.query().unwrap_or_default(), "dryRun").is_some();
            write(state, name, &Change::read(&head, body).await?, is_dry_run).await?
        }
        _ => return Err(Refusal::MethodNotAllowed(NO_CREATE_OR_DELETE)),
    };
    let shown = cluster_list::view(state, &cluster);
    Ok(json_response(&Format::asked_in(&head.headers).one(shown, Timestamp::now())))
}

async fn read(state: &State, name: &str) -> Result<ManagedCluster, Refusal> {
    let found =
        Objects::of::<ManagedCluster>(&state.client).get_partial_as(&Key::global(name)).await?;
    let accepted = found.filter(|cluster: &ManagedCluster| cluster.spec.hub_accepts_client);
    accepted.ok_or_else(|| Refusal::NoSuchCluster(name.to_owned()))
}

/// A change that names no version is decided again if someone else writes first.
async fn write(
    state: &State,
    name: &str,
    change: &Change,
    is_dry_run: bool,
) -> Result<ManagedCluster, Refusal> {
    let objects = Objects::of::<ManagedCluster>(&state.client);
    let key = Key::global(name);
    let invalid = |problem: String| Refusal::Invalid { cluster: name.to_owned(), problem };
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let cluster = read(state, name).await?;
        let shown = cluster_list::view(state, &cluster);
        let wanted = change.applied_to(&shown);
        let differs = |field: &str| {
            let given = wanted["metadata"][field].as_str().unwrap_or_default();
            !given.is_empty() && shown["metadata"][field] != given
        };
        if differs("resourceVersion") || differs("uid") {
            break;
        }
        let mut patch = edit::patch_for(&cluster, &shown, &wanted)
            .map_err(|error| invalid(error.to_string()))?;
        if patch == json!({}) {
            return Ok(cluster);
        }
        map_at(&mut patch, &["metadata"])
            .insert("resourceVersion".into(), json!(cluster.resource_version()));
        let written = match is_dry_run {
            true => objects.dry_run_strictly(Some(&key), &patch).await,
            false => objects.merge(&key, &patch).await,
        };
        match written {
            Err(error) if error.is_conflict() => {}
            written => return typed(written?).map_err(|why| invalid(why.to_string())),
        }
    }
    Err(Refusal::Conflict(name.to_owned()))
}

impl Change {
    async fn read(head: &Parts, body: StreamedBody) -> Result<Self, Refusal> {
        let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let media_type =
            content_type.and_then(|it| it.split(';').next()).unwrap_or("application/json");
        let kind = match (&head.method, media_type.trim()) {
            (&Method::PUT, "application/json") => Self::Replace,
            (&Method::PATCH, "application/merge-patch+json") => Self::Merge,
            _ => return Err(Refusal::MediaType),
        };
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let bytes =
            body.map_err(|_| Refusal::BodyTooLarge { max_bytes: MAX_BODY_BYTES })?.to_bytes();
        let parsed = serde_json::from_slice(&bytes);
        parsed
            .map(kind)
            .map_err(|error| Refusal::BadRequest(format!("the body is not JSON: {error}")))
    }

    fn applied_to(&self, shown: &Value) -> Value {
        match self {
            Self::Replace(whole) => whole.clone(),
            Self::Merge(patch) => {
                let mut wanted = shown.clone();
                json_patch::merge(&mut wanted, patch);
                wanted
            }
        }
    }
}
