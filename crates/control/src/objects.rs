//! Requests for the objects of one kind, as JSON.
//!
//! Names often come from a user's manifest, so every part of a path is escaped here. kube's `Api`
//! does not do that, and fails a whole response on one field that it cannot decode.

use std::{fmt::Write, time::Duration};

use http::{Method, Request, header};
use kube::{Client, Resource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use towline_connect::RequestError;

use crate::{
    Failure, Key, Scope, Step, Unreadable, decode, json, metrics, nesting,
    paging::{self, Pager},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Objects {
    client: Client,
    group: String,
    version: String,
    plural: String,
    /// In lists and in the answers to writes. A single read always has them.
    with_managers: bool,
}

/// One object on one server.
#[derive(Clone)]
pub struct ObjectRef {
    pub(crate) objects: Objects,
    pub(crate) key: Key,
}

impl Objects {
    pub fn new(client: &Client, group: &str, version: &str, plural: &str) -> Self {
        Self {
            client: client.clone(),
            group: group.into(),
            version: version.into(),
            plural: plural.into(),
            with_managers: true,
        }
    }

    pub fn with_managers(self, with_managers: bool) -> Self {
        Self { with_managers, ..self }
    }

    pub fn of<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self::new(client, &K::group(&()), &K::version(&()), &K::plural(&()))
    }

    pub fn object_ref(&self, key: &Key) -> ObjectRef {
        ObjectRef { objects: self.clone(), key: key.clone() }
    }

    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// Nothing if the server says that this object doesn't exist. Any other 404, such as one
    /// from a gateway or for a kind that isn't served, stays an error.
    pub async fn get(&self, key: &Key) -> Result<Option<Value>, RequestError> {
        let request = build(Method::GET, &self.object(key)?, &[], JSON, Vec::new())?;
        unless_gone(self.send(request).await, key)
    }

    /// Reads what is below an object, such as its `scale`. `query` holds the request's parameters.
    pub async fn get_below(
        &self,
        key: &Key,
        segments: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Value, RequestError> {
        let mut path = self.object(key)?;
        for part in segments {
            path = format!("{path}/{}", segment(part)?);
        }
        self.send(build(Method::GET, &path, query, JSON, Vec::new())?).await
    }

    /// Values in its status that cannot be decoded are left out.
    pub async fn get_as<K: DeserializeOwned>(&self, key: &Key) -> Result<Option<K>, RequestError> {
        let object = self.get_partial(key).await?;
        object.map(decode::typed).transpose().map_err(|why| self.unreadable(key, &why))
    }

    /// Any value that cannot be decoded is left out. It serves to show, deny or remove an object.
    pub async fn get_partial_as<K: DeserializeOwned>(
        &self,
        key: &Key,
    ) -> Result<Option<K>, RequestError> {
        let partial = self.get_partial(key).await?.map(decode::partial).transpose();
        Ok(partial.map_err(|why| self.unreadable(key, &why))?.map(|partial| partial.object))
    }

    /// Without `managedFields`, and without the deepest parts of an object that is too deep.
    pub async fn get_partial(&self, key: &Key) -> Result<Option<Value>, RequestError> {
        let request = build(Method::GET, &self.object(key)?, &[], JSON, Vec::new())?;
        let text = counted(self.client.request_text(request).await);
        unless_gone(text.and_then(|text| Ok(decode::object_or_outline(&text, false)?)), key)
    }

    fn unreadable(&self, key: &Key, why: &Unreadable) -> RequestError {
        RequestError::Other(format!("cannot use {} {key}: {why}", self.plural))
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub async fn create(&self, object: &impl Serialize) -> Result<Value, RequestError> {
        let object = serde_json::to_value(object)?;
        let path = self.collection(json::metadata(&object, "namespace"))?;
        self.write(Method::POST, &path, &[], JSON, &object).await
    }

    /// Runs a creation through admission and stores nothing.
    pub async fn dry_run_create(&self, object: &Value) -> Result<Value, RequestError> {
        self.send(self.dry_run_request(object)?).await
    }

    /// The same, with the rights of another user.
    pub async fn dry_run_create_as(
        &self,
        object: &Value,
        user: &str,
    ) -> Result<Value, RequestError> {
        let mut request = self.dry_run_request(object)?;
        let user = user
            .parse()
            .map_err(|_| RequestError::Other(format!("{user:?} is not a valid user name")))?;
        request.headers_mut().insert("impersonate-user", user);
        self.send(request).await
    }

    /// A dry run that also refuses unknown fields: of a creation, or with a key, of a JSON merge patch.
    pub async fn dry_run_strictly(
        &self,
        key: Option<&Key>,
        body: &Value,
    ) -> Result<Value, RequestError> {
        let (method, path, content_type) = match key {
            Some(key) => (Method::PATCH, self.object(key)?, "application/merge-patch+json"),
            None => (Method::POST, self.collection(json::metadata(body, "namespace"))?, JSON),
        };
        let query = [("dryRun", "All"), ("fieldValidation", "Strict")];
        self.send(build(method, &path, &query, content_type, serde_json::to_vec(body)?)?).await
    }

    fn dry_run_request(&self, object: &Value) -> Result<Request<Vec<u8>>, RequestError> {
        let path = self.collection(json::metadata(object, "namespace"))?;
        build(Method::POST, &path, &[("dryRun", "All")], JSON, serde_json::to_vec(object)?)
    }

    /// Creates the object unless one of its name exists, and says whether it did.
    pub async fn create_if_absent(&self, object: &impl Serialize) -> Result<bool, RequestError> {
        match self.create(object).await {
            Err(error) if error.is_conflict() => Ok(false),
            created => created.map(|_| true),
        }
    }

    pub async fn replace(&self, object: &Value) -> Result<Value, RequestError> {
        self.write(Method::PUT, &self.object(&Key::of_json(object))?, &[], JSON, object).await
    }

    /// Runs a replacement through admission and stores nothing.
    pub async fn dry_run_replace(&self, object: &Value) -> Result<Value, RequestError> {
        let path = self.object(&Key::of_json(object))?;
        self.write(Method::PUT, &path, &[("dryRun", "All")], JSON, object).await
    }

    /// Sends a JSON merge patch.
    pub async fn merge(&self, key: &Key, patch: &Value) -> Result<Value, RequestError> {
        self.write(Method::PATCH, &self.object(key)?, &[], "application/merge-patch+json", patch)
            .await
    }

    pub async fn merge_subresource(
        &self,
        key: &Key,
        subresource: &str,
        patch: &Value,
    ) -> Result<Value, RequestError> {
        let path = format!("{}/{subresource}", self.object(key)?);
        self.write(Method::PATCH, &path, &[], "application/merge-patch+json", patch).await
    }

    /// Sends a JSON Patch, and returns the new version. It asks for an answer of metadata alone.
    pub(crate) async fn json_patch_status(
        &self,
        key: &Key,
        operations: &[Value],
    ) -> Result<String, RequestError> {
        let path = format!("{}/status", self.object(key)?);
        let body = serde_json::to_vec(operations)?;
        let mut request = build(Method::PATCH, &path, &[], "application/json-patch+json", body)?;
        accept_only_metadata(&mut request, "");
        let answer = counted(self.client.request_text(request).await)?;
        let (_, version) = decode::heading(&answer)?;
        Ok(version)
    }

    pub async fn post_subresource(
        &self,
        key: &Key,
        subresource: &str,
        body: &Value,
    ) -> Result<Value, RequestError> {
        self.write(Method::POST, &format!("{}/{subresource}", self.object(key)?), &[], JSON, body)
            .await
    }

    /// Server-side apply.
    pub async fn apply(
        &self,
        object: &Value,
        manager: &str,
        force: bool,
    ) -> Result<Value, RequestError> {
        let query = [("fieldManager", manager), ("force", if force { "true" } else { "false" })];
        let path = self.object(&Key::of_json(object))?;
        self.write(Method::PATCH, &path, &query, "application/apply-patch+yaml", object).await
    }

    /// Deletes the object if it meets `preconditions` (`uid`, `resourceVersion`). Returns it if
    /// finalizers or a grace period may still hold it.
    pub async fn delete(
        &self,
        key: &Key,
        preconditions: Value,
    ) -> Result<Option<Value>, RequestError> {
        let options = json!({ "propagationPolicy": "Background", "preconditions": preconditions });
        let answer = self.write(Method::DELETE, &self.object(key)?, &[], JSON, &options).await;
        Ok(unless_gone(answer, key)?.filter(json::is_terminating))
    }

    /// Deletes the object if it is ours. Someone who may not read it cannot have made it either.
    pub async fn delete_if(
        &self,
        key: &Key,
        is_ours: impl Fn(&Value) -> bool,
    ) -> Result<(), Failure> {
        let step = format!("delete {} {key}", self.plural());
        let live = match self.get(key).await {
            Err(error) if error.code() == Some(403) => None,
            live => live.step(&step)?,
        };
        if let Some(live) = live.filter(is_ours) {
            self.delete(key, json!({ "uid": live["metadata"]["uid"] })).await.step(step)?;
        }
        Ok(())
    }

    /// Hands over every object in `scope`, each once, and returns the list's version.
    pub async fn list(
        &self,
        scope: &Scope,
        mut each: impl FnMut(Value),
    ) -> Result<String, RequestError> {
        // Nothing is handed over before the last page, since the list may have to start again.
        let (items, version) = self.list_pages(&mut Pager::default(), scope, Ok).await?;
        for item in items {
            each(decode::object_or_outline(item.get(), self.with_managers)?);
        }
        Ok(version)
    }

    /// Every object in `scope` as `read` makes it, and the list's version.
    pub(crate) async fn list_pages<T>(
        &self,
        pager: &mut Pager,
        scope: &Scope,
        read: impl FnMut(Box<RawValue>) -> serde_json::Result<T>,
    ) -> Result<(Vec<T>, String), RequestError> {
        pager.list(|limit, token| self.page(scope, limit, token), read).await
    }

    /// One page of a list, or with no limit, all of it.
    async fn page(
        &self,
        scope: &Scope,
        limit: Option<u32>,
        token: String,
    ) -> Result<String, RequestError> {
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        let request = self.read(scope, &[("limit", &limit), ("continue", &token)], "List")?;
        counted(self.client.request_text(request).await)
    }

    /// Every object in `scope` that decodes as `K`.
    pub async fn list_as<K: DeserializeOwned>(
        &self,
        scope: &Scope,
    ) -> Result<Vec<K>, RequestError> {
        let mut found = Vec::new();
        self.list(scope, |object| found.extend(decode::typed(object).ok())).await?;
        Ok(found)
    }

    /// Every object in `scope`, without the values that cannot be decoded.
    pub async fn list_partial_as<K: DeserializeOwned>(
        &self,
        scope: &Scope,
    ) -> Result<Vec<K>, RequestError> {
        let mut found = Vec::new();
        let keep = |object| found.extend(decode::partial(object).map(|partial| partial.object));
        self.list(scope, keep).await?;
        Ok(found)
    }

    /// The version at which the server would list `scope` now. It costs one object's metadata.
    pub(crate) async fn current_version(&self, scope: &Scope) -> Result<String, RequestError> {
        // With a label selector, the server would search until it found a match.
        let scope = Scope { labels: String::new(), ..scope.clone() }.metadata_only();
        Ok(paging::version_of(&self.page(&scope, Some(1), String::new()).await?)?)
    }

    /// Opens a watch: one JSON event on each line.
    pub(crate) async fn watch(
        &self,
        scope: &Scope,
        version: &str,
        duration: Duration,
    ) -> Result<impl futures::AsyncBufRead + use<>, RequestError> {
        let seconds = duration.as_secs().to_string();
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        counted(self.client.request_stream(self.read(scope, &query, "")?).await)
    }

    /// The group version's discovery document.
    pub async fn discover(
        client: &Client,
        group: &str,
        version: &str,
    ) -> Result<Value, RequestError> {
        let objects = Self::new(client, group, version, "");
        objects.send(build(Method::GET, &objects.root()?, &[], JSON, Vec::new())?).await
    }

    /// The group version's OpenAPI v3 document. It stays text, since it has megabytes.
    pub async fn openapi(&self) -> Result<String, RequestError> {
        let path = format!("/openapi/v3{}", self.root()?);
        counted(self.client.request_text(build(Method::GET, &path, &[], JSON, Vec::new())?).await)
    }

    fn read(
        &self,
        scope: &Scope,
        query: &[(&str, &str)],
        suffix: &str,
    ) -> Result<Request<Vec<u8>>, RequestError> {
        let selectors = [("labelSelector", &*scope.labels), ("fieldSelector", &*scope.fields)];
        let path = self.collection(&scope.namespace)?;
        let mut request =
            build(Method::GET, &path, &[query, &selectors].concat(), JSON, Vec::new())?;
        if scope.metadata_only {
            accept_only_metadata(&mut request, suffix);
        }
        Ok(request)
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        content_type: &str,
        body: &Value,
    ) -> Result<Value, RequestError> {
        if nesting::is_too_deep(body) {
            let refusal = format!("it could not be read back, since {}", Unreadable::TooDeep);
            return Err(RequestError::Other(refusal));
        }
        let request = build(method, path, query, content_type, serde_json::to_vec(body)?)?;
        // The write has happened, whatever the answer holds.
        Ok(decode::object_or_outline(
            &counted(self.client.request_text(request).await)?,
            self.with_managers,
        )?)
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Value, RequestError> {
        Ok(decode::object(&counted(self.client.request_text(request).await)?)?)
    }

    fn root(&self) -> Result<String, RequestError> {
        Ok(match self.group.as_str() {
            "" => format!("/api/{}", segment(&self.version)?),
            group => format!("/apis/{}/{}", segment(group)?, segment(&self.version)?),
        })
    }

    fn collection(&self, namespace: &str) -> Result<String, RequestError> {
        let root = self.root()?;
        let plural = segment(&self.plural)?;
        Ok(match namespace {
            "" => format!("{root}/{plural}"),
            namespace => format!("{root}/namespaces/{}/{plural}", segment(namespace)?),
        })
    }

    fn object(&self, key: &Key) -> Result<String, RequestError> {
        Ok(format!("{}/{}", self.collection(&key.namespace)?, segment(&key.name)?))
    }
}

/// `suffix` is `List` for a list.
fn accept_only_metadata(request: &mut Request<Vec<u8>>, suffix: &str) {
    let accept = format!("{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}");
    if let Ok(accept) = accept.parse() {
        request.headers_mut().insert(header::ACCEPT, accept);
    }
}

fn counted<T>(answer: kube::Result<T>) -> Result<T, RequestError> {
    answer.map_err(RequestError::from).inspect_err(metrics::count_request_failure)
}

/// The server unescapes a path before it routes it, so some names cannot be sent at all.
fn segment(text: &str) -> Result<impl std::fmt::Display, RequestError> {
    if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
        return Err(RequestError::Other(format!("{text:?} is not a valid name")));
    }
    Ok(utf8_percent_encode(text, RESERVED))
}

fn build(
    method: Method,
    path: &str,
    query: &[(&str, &str)],
    content_type: &str,
    body: Vec<u8>,
) -> Result<Request<Vec<u8>>, RequestError> {
    let mut uri = path.to_owned();
    for (index, (name, value)) in query.iter().filter(|(_, value)| !value.is_empty()).enumerate() {
        let separator = if index == 0 { '?' } else { '&' };
        let _ = write!(uri, "{separator}{name}={}", utf8_percent_encode(value, RESERVED));
    }
    let request =
        Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, content_type);
    request.body(body).map_err(|error| RequestError::Other(error.to_string()))
}

fn unless_gone(
    answer: Result<Value, RequestError>,
    key: &Key,
) -> Result<Option<Value>, RequestError> {
    let names_it = |error: &RequestError| {
        let details = error.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.name == key.name)
    };
    match answer {
        Err(error) if error.is_not_found() && names_it(&error) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        assert_eq!(segment("system:a b?x=1#").unwrap().to_string(), "system%3Aa%20b%3Fx%3D1%23");
        for name in ["", "..", "a/status", "a%2Fb"] {
            assert!(segment(name).is_err(), "{name}");
        }
    }
}
