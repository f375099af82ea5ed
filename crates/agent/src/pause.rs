//! Follows the hub's order to pause. It is kept in the notes, so that it outlives a restart while the
//! hub is away.

use std::convert::Infallible;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::{cluster::ManagedCluster, maintenance::Pause};
use towline_control::retry_forever;

use crate::{secret::SecretPatch, session::Session, wall_clock};

const NOTE: &str = "pause";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KnownPause {
    pause: Pause,
    /// By this cluster's clock. The hub ends a pause on time, so this matters only while it is away.
    ends: Option<Timestamp>,
}

impl KnownPause {
    fn is_in_force(&self, now: Timestamp) -> bool {
        self.ends.is_none_or(|end| now < end)
    }
}

/// Tells the session at once whether it is paused, and then whenever that changes.
pub(crate) fn follow(session: &Session<'_>) -> impl Future<Output = Infallible> {
    let stored = session.notes.contents().json(NOTE);
    let mut known = match ordered(session) {
        Some(pause) => update(stored, Some(pause), Timestamp::now()),
        None => stored,
    };
    publish(session, known.as_ref());
    async move {
        loop {
            let patch = SecretPatch::json(NOTE, known.as_ref());
            let now = Timestamp::now();
            let end = known.as_ref().and_then(|it| it.ends).filter(|end| now < *end);
            let save_and_wait = async {
                retry_forever(|| session.notes.write(&patch)).await;
                wall_clock::sleep_until(end.unwrap_or(Timestamp::MAX)).await;
            };
            let has_changed = tokio::select! {
                () = save_and_wait => false,
                () = until_changed(session, known.as_ref()) => true,
            };
            if has_changed {
                known = update(known, ordered(session), Timestamp::now());
                session.restore.note_work_change();
            }
            publish(session, known.as_ref());
        }
    }
}

fn ordered(session: &Session<'_>) -> Option<Pause> {
    session.cluster()?.pause()
}

/// A restored hub may only have forgotten the pause, which then lasts until `resume`.
async fn until_changed(session: &Session<'_>, known: Option<&KnownPause>) {
    let differs = |cluster: &ManagedCluster| cluster.pause().as_ref() != known.map(|it| &it.pause);
    session.until(|cluster| cluster.is_some_and(differs)).await;
    let is_lifted = async {
        retry_forever(|| session.restore.check_hub(&session.hub, &session.cluster_name)).await;
        let _ = session.restore.state().wait_for(|state| !state.is_holding()).await;
    };
    tokio::select! {
        biased;
        () = session.until(|cluster| cluster.is_some_and(|it| it.pause().is_some())) => {}
        () = is_lifted => {}
    }
}

fn publish(session: &Session<'_>, known: Option<&KnownPause>) {
    let is_paused = known.is_some_and(|known| known.is_in_force(Timestamp::now()));
    if *session.is_paused.borrow() != is_paused {
        tracing::info!("the cluster {}", if is_paused { "is paused" } else { "resumes" });
        session.is_paused.send_replace(is_paused);
    }
}

/// The length counts from when the pause is first seen, so a wrong clock cannot cut it short.
fn update(known: Option<KnownPause>, ordered: Option<Pause>, now: Timestamp) -> Option<KnownPause> {
    let pause = ordered?;
    if let Some(known) = known.filter(|known| known.pause == pause) {
        return Some(known);
    }
    let length = pause.since.zip(pause.until).map(|(since, until)| since.duration_until(until));
    Some(KnownPause { ends: length.and_then(|length| now.checked_add(length).ok()), pause })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_pause_lasts_its_length_whatever_the_clusters_clock_says() {
        let mut pause = Pause::default();
        pause.since = Some(at(100));
        pause.until = Some(at(160));
        let first = update(None, Some(pause.clone()), at(9000));
        let later = update(first, Some(pause), at(9030)).unwrap();
        assert_eq!([later.is_in_force(at(9059)), later.is_in_force(at(9060))], [true, false]);
        assert_eq!(update(Some(later), None, at(9031)), None);
    }
}
