//! A client for an API that another API server offers under a path of its own.

use kube::{Client, client::Body};

/// The same client and connections, with `prefix` before each path. `query` is added to each query,
/// and must be percent-encoded. Must be called on a Tokio runtime.
pub fn under_path(client: &Client, prefix: &str, query: &str) -> Client {
    let inner = client.clone();
    let prefix = prefix.to_owned();
    let query = query.to_owned();
    let service = tower::service_fn(move |mut request: http::Request<Body>| {
        let inner = inner.clone();
        let mut target = format!("{prefix}{}", request.uri());
        if !query.is_empty() {
            target.push(if request.uri().query().is_some() { '&' } else { '?' });
            target += &query;
        }
        async move {
            let uri = target.parse::<http::Uri>();
            *request.uri_mut() = uri.map_err(|error| kube::Error::HttpError(error.into()))?;
            inner.send(request).await
        }
    });
    #[expect(clippy::disallowed_methods, reason = "it wraps a client that a link has made")]
    Client::new(service, client.default_namespace())
}
