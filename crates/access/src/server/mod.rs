//! The hub's end: the aggregated API that the hub's API server calls. It runs on every replica,
//! whether that leads or not, and stores nothing.

mod audit;
mod caller;
mod cluster_api;
mod cluster_list;
mod cluster_watch;
mod connection;
mod discovery;
mod fan_out;
mod fleet_search;
mod front_proxy;
mod listener;
mod members;
mod peers;
mod proxy;
mod registry;
mod review;
mod router;
mod run;
mod search_turns;
mod serving_certificate;
mod state;
mod trust;
mod tunnel_request;

pub use self::{
    front_proxy::{FrontProxy, FrontProxyError},
    members::{NameHolder, NameHolders},
    run::{Options, serve},
    serving_certificate::{CertificateError, CertificateSource, ServingCertificate},
};
