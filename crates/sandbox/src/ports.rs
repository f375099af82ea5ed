use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, TcpListener},
    sync::Mutex,
};

use anyhow::{Context, Result};
use towline_control::lock;

static GIVEN_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A free port on loopback: `preferred` if it is. Others come from below the range that the system
/// gives to outgoing connections, one of which could take the port before its program binds it.
pub fn free_port(preferred: Option<u16>) -> Result<u16> {
    let mut given_out = lock(&GIVEN_OUT);
    let mut candidates =
        preferred.into_iter().chain((0..1000).map(|_| fastrand::u16(12_000..30_000)));
    let port = candidates.find(|&port| {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() && given_out.insert(port)
    });
    port.context("found no free port on 127.0.0.1")
}
