//! Access to clusters through the hub. `node::access` has the tests with a real kubelet.

mod cluster_view;
mod commands;
mod dashboard;
mod identity;
mod installing;
mod logs;
mod push;
mod search;
mod site;
mod streams;
mod teams;
mod withdrawal;
