//! Answers an agent that asks for a tunnel, and looks after that tunnel for as long as it lasts.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use tokio::time::{Instant, sleep};
use towline_connect::StreamedBody;

use super::{connection::Connection, members::Agent, state::State};
use crate::{headers, refusal::Refusal, tunnel};

/// The API server checked the agent's certificate and rights only when the tunnel was opened.
const RETIRE_AFTER: Duration = Duration::from_hours(1);
/// An agent can learn that it is accepted before this replica does.
const ACCEPTED_WITHIN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn answer(
    state: &Arc<State>,
    cluster: &str,
    user: &str,
    mut request: Request<StreamedBody>,
) -> Result<Response<StreamedBody>, Refusal> {
    let started = Instant::now();
    let agent = loop {
        match state.members.agent(cluster, user) {
            Some(agent) => break agent,
            None if started.elapsed() < ACCEPTED_WITHIN => sleep(POLL).await,
            None => {
                return Err(Refusal::NotTheAgent { user: user.into(), cluster: cluster.into() });
            }
        }
    };
    let protocol = headers::requested_upgrade(request.headers());
    if request.method() != Method::POST || protocol != Some(&tunnel::PROTOCOL) {
        return Err(Refusal::BadRequest(format!(
            "a tunnel needs a POST with Upgrade: {:?}",
            tunnel::PROTOCOL
        )));
    }
    state.tasks.spawn(hold(state.clone(), agent, hyper::upgrade::on(&mut request)));
    Ok(switching_protocols(tunnel::PROTOCOL, HeaderMap::new()))
}

/// `kept` are the other headers to send. `Connection` is always written afresh.
pub(super) fn switching_protocols(
    protocol: HeaderValue,
    kept: HeaderMap,
) -> Response<StreamedBody> {
    let mut response = Response::new(StreamedBody::default());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    *response.headers_mut() = headers::with_upgrade(kept, header::UPGRADE, protocol);
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    response
}

async fn hold(state: Arc<State>, agent: Agent, upgrade: OnUpgrade) {
    let cluster = &agent.cluster;
    let closed = state.tasks.0.child_token();
    let Ok(socket) = upgrade.await else { return };
    let Ok((connection, liveness)) = Box::pin(Connection::new(cluster, socket, &closed)).await
    else {
        return;
    };
    let id = state.tunnels.add(&agent, connection, &closed);
    // The cluster may have been denied since the check, and before there was a tunnel to close.
    state.close_withdrawn_tunnels(cluster);
    state.tunnels.update_metric();
    tracing::debug!(cluster, "a tunnel has opened");

    let retire = || state.tunnels.retire(cluster, id);
    let retire_in_time = async {
        sleep(RETIRE_AFTER).await;
        retire();
        closed.cancelled().await;
    };
    tokio::select! {
        () = liveness.watch(retire) => {}
        () = retire_in_time => {}
        () = closed.cancelled() => {}
    }
    closed.cancel();
    state.tunnels.remove(cluster, id);
    state.tunnels.update_metric();
    tracing::debug!(cluster, "a tunnel has closed");
}
