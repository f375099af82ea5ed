//! The dashboard: pages that are drawn here, from watches, and that a small script keeps current.
//! Templates escape all that they are given, and the page's policy allows no script but that one.

mod cluster;
mod fleet;
mod frame;
mod guard;
mod placements;
mod rollouts;

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header};
use kube::Client;
use maud::Markup;
use tokio::net::TcpListener;
use towline_control::{Failure, Key, serve_http};

use self::{frame::Page, guard::Guard, placements::Explainer};
use crate::overview::Fleet;

/// Long enough for a Placement's expressions to run out their own limit.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Dashboard {
    fleet: Fleet,
    explainer: Explainer,
    /// The way to the hub, without any login.
    hub: String,
    guard: Guard,
}

impl Dashboard {
    pub async fn new(client: &Client, hub: String, address: SocketAddr) -> Result<Self, Failure> {
        let guard = Guard::new(address).map_err(|error| Failure::new("make a token", error))?;
        Ok(Self {
            fleet: Fleet::watch(client).await?,
            explainer: Explainer::new(client),
            hub,
            guard,
        })
    }

    /// With this run's token.
    pub fn url(&self) -> String {
        self.guard.url()
    }

    pub async fn serve(&self, listener: TcpListener) -> Infallible {
        tokio::select! {
            never = self.fleet.follow() => never,
            never = serve_http(listener, TIME_LIMIT, async |request| self.answer(&request).await) => never,
        }
    }

    async fn answer(&self, request: &Request<()>) -> Response<String> {
        let asset = |content_type, text: &str| (StatusCode::OK, content_type, text.to_owned());
        let (status, content_type, body) = match self.guard.admit(request) {
            Err((status, why)) => (status, "text/plain; charset=utf-8", why.to_owned()),
            Ok("") => {
                let page = self.page(&Page::parse(request.uri().query().unwrap_or_default())).await;
                (StatusCode::OK, "text/html; charset=utf-8", page.into_string())
            }
            Ok("live.js") => asset("text/javascript; charset=utf-8", include_str!("live.js")),
            Ok("style.css") => asset("text/css; charset=utf-8", include_str!("style.css")),
            Ok("icon.svg") => asset("image/svg+xml", include_str!("icon.svg")),
            Ok(_) => (
                StatusCode::NOT_FOUND,
                "text/plain; charset=utf-8",
                "There is no such page.".into(),
            ),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-store"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }

    async fn page(&self, page: &Page) -> Markup {
        let (overview, loss) = (self.fleet.overview(), self.fleet.loss());
        let contents = match page {
            Page::Fleet { filter } => fleet::page(&overview, filter),
            Page::Cluster(name) => cluster::page(&overview, name),
            Page::Rollouts => rollouts::page(&overview, None),
            Page::Rollout(path) => rollouts::page(&overview, Some(path)),
            Page::Placements => placements::list(&overview),
            Page::Placement(path) => {
                let (namespace, name) = path.split_once('/').unwrap_or_default();
                let key = Key::new(namespace, name);
                let reasons = match self.fleet.placement(&key) {
                    Some(placement) => {
                        Some(self.explainer.explain(placement, loss.is_some()).await)
                    }
                    None => None,
                };
                placements::page(&overview, &key, reasons.as_deref())
            }
        };
        frame::around(page, &self.hub, loss, contents)
    }
}
