mod api;
mod browser;
mod cluster;
mod events;
mod karmada;
mod manifests;
mod ocm;
mod pods;
mod run;
mod team;
mod ui;
mod waiting;
mod web_pod;
mod world;

pub(crate) use std::time::Duration;

pub(crate) use api::*;
pub(crate) use browser::*;
pub(crate) use cluster::*;
pub(crate) use events::*;
pub(crate) use karmada::*;
pub(crate) use manifests::*;
pub(crate) use ocm::*;
pub(crate) use pods::*;
pub(crate) use run::*;
pub(crate) use serde_json::{Value, json};
pub(crate) use team::*;
pub(crate) use towline_control::json::items;
pub(crate) use ui::*;
pub(crate) use waiting::*;
pub(crate) use web_pod::*;
pub(crate) use world::*;

pub(crate) use crate::TOWLINE;
