//! Tells a failure that most of the fleet shares, such as its proxy's, from that of single clusters.
//! Moving work away helps only with the second.

use jiff::{SignedDuration, Timestamp};

/// Clusters that go within this of each other went together. One that came back within it is
/// still counted, so that the last to reconnect are not dropped for being few.
pub const TOGETHER: SignedDuration = SignedDuration::from_mins(10);

/// A cluster that has been available at some time.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub joined: Timestamp,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Available {
        since: Timestamp,
    },
    /// Its heartbeats have stopped, though not yet for long enough. Clusters that lose their proxy
    /// together turn unreachable one by one, over the time between two heartbeats.
    Silent,
    Unreachable {
        since: Timestamp,
    },
}

/// For each cluster, whether it went in an outage of over `percent` of the fleet.
pub fn shared(fleet: &[Sighting], percent: u8, now: Timestamp) -> Vec<bool> {
    let went = |cluster: &Sighting| match cluster.standing {
        Standing::Available { .. } => None,
        Standing::Silent => Some(now),
        Standing::Unreachable { since } => Some(since),
    };
    let mut starts: Vec<_> = fleet.iter().filter_map(went).collect();
    starts.sort_unstable();
    // A minute's resolution keeps this near linear when thousands go.
    starts.dedup_by(|later, first| later.duration_since(*first) < SignedDuration::from_mins(1));
    let is_in =
        |start: Timestamp, time: Timestamp| start <= time && time.duration_since(start) <= TOGETHER;
    starts.retain(|&start| {
        let was_up = |cluster: &&Sighting| {
            cluster.joined <= start && went(cluster).is_none_or(|time| time >= start)
        };
        let went_along = |cluster: &&Sighting| match cluster.standing {
            Standing::Available { since } => since > start && now.duration_since(since) < TOGETHER,
            _ => went(cluster).is_some_and(|time| is_in(start, time)),
        };
        let (up, gone) = (
            fleet.iter().filter(was_up).count(),
            fleet.iter().filter(was_up).filter(went_along).count(),
        );
        gone >= 2 && gone * 100 > up * usize::from(percent)
    });
    fleet
        .iter()
        .map(|cluster| {
            went(cluster).is_some_and(|time| starts.iter().any(|&start| is_in(start, time)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::{Standing::*, *};

    fn ago(minutes: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 - minutes * 60).unwrap()
    }

    fn held(fleet: &[Standing], percent: u8) -> Vec<bool> {
        let fleet: Vec<_> =
            fleet.iter().map(|&standing| Sighting { joined: ago(100_000), standing }).collect();
        shared(&fleet, percent, ago(0))
    }

    #[test]
    fn most_must_go_and_go_together() {
        let (up, lost) =
            (Available { since: ago(9999) }, |minutes| Unreachable { since: ago(minutes) });
        assert_eq!(held(&[lost(1), lost(0), up], 50), [true, true, false]);
        assert_eq!(held(&[lost(1), lost(0), up], 70), [false; 3]);
        assert_eq!(held(&[lost(0), lost(0)], 100), [false; 2]);
        assert_eq!(held(&[lost(0), lost(0), up, up], 50), [false; 4]);
        assert_eq!(held(&[lost(0)], 50), [false]);
        assert_eq!(held(&[lost(900), lost(500), lost(0), up], 50), [false; 4]);
        // An old outage neither ends by itself nor hides a later failure.
        assert_eq!(
            held(&[lost(900), lost(900), lost(900), lost(0), up], 50),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn the_first_to_go_and_the_last_to_return_are_held_too() {
        assert_eq!(held(&[Unreachable { since: ago(0) }, Silent, Silent], 50), [true; 3]);
        let straggler = |back| {
            held(
                &[
                    Unreachable { since: ago(60) },
                    Available { since: ago(back) },
                    Available { since: ago(back) },
                ],
                50,
            )[0]
        };
        assert!(straggler(1) && !straggler(11));
    }
}
