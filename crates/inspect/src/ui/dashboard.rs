//! The dashboard's HTTP server.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header};
use kube::Client;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep},
};
use towline_control::{Failure, json::sha256_hex, serve_http};

use super::{
    address::Page, context::Context, guard::Guard, layout, options::Options, pages,
    readings::Readings, views::Views,
};

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// A request for a page that the browser has already is answered when the page changes, or after this.
const WAIT_FOR_CHANGE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(200);
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Dashboard {
    views: Views,
    readings: Readings,
    options: Options,
    /// The hub's address and proxy, without credentials.
    hub: String,
    guard: Guard,
}

impl Dashboard {
    pub async fn new(client: &Client, hub: String, address: SocketAddr) -> Result<Self, Failure> {
        Self::with_options(client, hub, address, Options::default()).await
    }

    pub async fn with_options(
        client: &Client,
        hub: String,
        address: SocketAddr,
        options: Options,
    ) -> Result<Self, Failure> {
        let guard = Guard::new(address).map_err(|error| Failure::new("make a token", error))?;
        Ok(Self {
            views: Views::watch(client, options.namespace.as_deref()).await?,
            readings: Readings::new(client, options.link.clone()),
            options,
            hub,
            guard,
        })
    }

    /// The address includes this run's token.
    pub fn url(&self) -> String {
        self.guard.url()
    }

    /// The address of a view, which is given as its query or as its address in any other run.
    pub fn url_of(&self, view: &str) -> String {
        let query = view.split_once('?').map_or(view, |(_, query)| query);
        let query = query.split('#').next().unwrap_or_default();
        self.url() + &Page::parse(query).href()
    }

    pub async fn serve(&self, listener: TcpListener) -> Infallible {
        tokio::select! {
            never = self.views.fleet.track_outages() => never,
            never = serve_http(listener, TIME_LIMIT, async |request| self.answer(&request).await) => never,
        }
    }

    async fn answer(&self, request: &Request<()>) -> Response<String> {
        let asset = |content_type, text: &str| (StatusCode::OK, content_type, text.to_owned());
        let (status, content_type, body) = match self.guard.admit(request) {
            Err((status, why)) => (status, TEXT, why.to_owned()),
            Ok("") => match self.changed_page(request).await {
                Some(page) => (StatusCode::OK, HTML, page),
                None => (StatusCode::NOT_MODIFIED, HTML, String::new()),
            },
            Ok("live.js") => asset("text/javascript; charset=utf-8", include_str!("live.js")),
            Ok("style.css") => asset("text/css; charset=utf-8", include_str!("style.css")),
            Ok("icon.svg") => asset("image/svg+xml", include_str!("icon.svg")),
            Ok(_) => (StatusCode::NOT_FOUND, TEXT, "There is no such page.".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::CACHE_CONTROL, "no-store"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    /// Returns `None` if the page stays as the request's `If-None-Match` has it.
    async fn changed_page(&self, request: &Request<()>) -> Option<String> {
        let page = Page::parse(request.uri().query().unwrap_or_default());
        let known = request.headers().get(header::IF_NONE_MATCH);
        let started = Instant::now();
        let mut drawn_from = None;
        while started.elapsed() < WAIT_FOR_CHANGE {
            let view = self.views.current();
            let sources = Some((view.built, self.readings.arrivals.count()));
            if sources != drawn_from {
                drawn_from = sources;
                let Self { views, readings, options, .. } = self;
                let context = Context { view: &view, views, readings, options };
                let contents = pages::draw(context, &page).await;
                let body = layout::body(context, pages::kinds_behind(&page), &contents);
                let digest = format!("\"{}\"", sha256_hex(&body.0));
                if known.is_none_or(|known| *known != digest) {
                    return Some(layout::document(context, &page, &self.hub, &body, &digest).0);
                }
            }
            drop(view);
            sleep(LOOK_EVERY).await;
        }
        None
    }
}
