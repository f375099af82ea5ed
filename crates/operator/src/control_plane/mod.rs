//! A `Karmada` becomes a control plane in pods, with a Towline hub in place of Karmada's controllers.
//! Each reconcile goes as far as it can without waiting, and says where it stopped.
//!
//! ```text
//! operator ─► host's proxy ─► host: Service, keys, etcd, API server, controllers
//!          └► host's proxy ─► new API server: CRDs, policies, roles
//! ```

mod access;
mod address;
mod cert_store;
mod certificates;
mod components;
mod controller;
mod error;
mod etcd_layout;
pub mod guard;
mod host;
mod hub_installation;
mod instance;
mod manifests;
mod names;
mod plan;
mod priority;
mod readiness;
mod service;
mod status;

pub(crate) use self::controller::ControlPlaneController;
