//! Lists a kind across the fleet, page by page.

use std::time::Duration;

use http::{Request, header};
use kube::{Client, client::Body};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use towline_api::access::{
    ALL_CLUSTERS, CLUSTER_NAMES, CLUSTER_SELECTOR, SKIPPED_WARNING, proxy_path,
};
use towline_connect::{RequestError, failure_status, under_path, with_deadline};
use towline_control::{
    Key, Scope,
    discovery::{self, Served},
};

/// The hub says nothing while it fills a page, and slow clusters can stretch that to over a minute.
const PAGE_WITHIN: Duration = Duration::from_secs(150);
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// All clusters that match a selector, as if they were one API server.
pub struct Fleet(Client);

#[derive(Default)]
pub struct Filter {
    /// It is empty for all namespaces.
    pub namespace: String,
    pub name: Option<String>,
    pub labels: String,
    pub fields: String,
    pub as_table: bool,
}

pub struct Page {
    /// A table's column definitions, with `Cluster` first.
    pub columns: Vec<Value>,
    /// Its objects, or a table's rows.
    pub entries: Vec<Value>,
    /// A sentence for each group of clusters or objects that the page lacks.
    pub gaps: Vec<String>,
    /// It is empty on the last page.
    pub next: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    metadata: kube::api::ListMeta,
    #[serde(default)]
    column_definitions: Vec<Value>,
    #[serde(borrow, alias = "rows")]
    items: Vec<&'a RawValue>,
}

impl Fleet {
    /// If there are any `names`, only those clusters are asked.
    pub fn new(hub: &Client, selector: &str, names: &[String]) -> Self {
        let query = encode(&[(CLUSTER_SELECTOR, selector), (CLUSTER_NAMES, &names.join(","))]);
        Self(with_deadline(&under_path(hub, &proxy_path(ALL_CLUSTERS), &query), PAGE_WITHIN))
    }

    /// A word with no group is looked up on the first cluster that answers.
    pub async fn kind(&self, word: &str) -> Result<Option<Served>, RequestError> {
        // This tells a hub with no access or no cluster from a kind that is unknown.
        let core = Request::get("/api").body(Vec::new()).map_err(kube::Error::HttpError)?;
        self.0.request_text(core).await?;
        discovery::named(&self.0, word).await
    }

    pub async fn page(
        &self,
        kind: &Served,
        filter: &Filter,
        token: &str,
    ) -> Result<Page, RequestError> {
        let accept = if filter.as_table { TABLE } else { "application/json" };
        let request = Request::get(target(kind, filter, token)).header(header::ACCEPT, accept);
        let request = request.body(Body::empty()).map_err(kube::Error::HttpError)?;
        let (head, body) = self.0.send(request).await?.into_parts();
        let body = body.collect_bytes().await?;
        if !head.status.is_success() {
            return Err(RequestError::Status(failure_status(head.status, &body).into()));
        }
        let warnings = head.headers.get_all(header::WARNING).iter();
        let mut gaps: Vec<_> = warnings.filter_map(|warning| gap(warning.as_bytes())).collect();
        let answer: Answer<'_> = serde_json::from_slice(&body)?;
        let entries: Vec<Value> =
            answer.items.iter().filter_map(|it| serde_json::from_str(it.get()).ok()).collect();
        let unreadable = answer.items.len() - entries.len();
        if unreadable > 0 {
            gaps.push(format!(
                "Skipped {unreadable} object(s) that are nested too deeply to read."
            ));
        }
        let next = answer.metadata.continue_.unwrap_or_default();
        Ok(Page { columns: answer.column_definitions, entries, gaps, next })
    }
}

fn target(kind: &Served, filter: &Filter, token: &str) -> String {
    let root = if kind.group.is_empty() { "api" } else { "apis" };
    let mut path = format!("/{root}/{}", kind.api_version());
    if kind.is_namespaced && !filter.namespace.is_empty() {
        path += &format!("/namespaces/{}", filter.namespace);
    }
    let by_name = filter.name.as_ref().map(|name| Scope::named(&Key::global(name)).fields);
    let fields = by_name.iter().chain([&filter.fields]).filter(|terms| !terms.is_empty());
    let fields = Vec::from_iter(fields.cloned()).join(",");
    let query = encode(&[
        ("labelSelector", &filter.labels),
        ("fieldSelector", &fields),
        ("continue", token),
    ]);
    format!("{path}/{}?{query}", kind.plural)
}

fn encode(pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

/// The text of a `Warning` header, if it is about clusters that were left out.
fn gap(warning: &[u8]) -> Option<String> {
    let warning = String::from_utf8_lossy(warning);
    let text: String = serde_json::from_str(warning.strip_prefix("299 - ")?).ok()?;
    text.starts_with(SKIPPED_WARNING).then_some(text)
}
