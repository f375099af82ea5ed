use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// From text such as `a=2 b=1`.
fn shares(text: &str) -> Shares {
    let entry = |word: &str| {
        let (cluster, count) = word.split_once('=').unwrap();
        (cluster.to_owned(), count.parse().unwrap())
    };
    text.split_whitespace().map(entry).collect()
}

/// One object, and the clusters that run it.
struct Fleet {
    shares: Shares,
    moving: Move,
    /// How many replicas are ready on each cluster.
    ready: Shares,
    now: Timestamp,
}

impl Fleet {
    fn healthy(shares: Shares) -> Self {
        Self { ready: shares.clone(), shares, moving: Move::default(), now: Timestamp::UNIX_EPOCH }
    }

    /// What the clusters are told to run.
    fn sent(&self) -> Shares {
        let clusters = self.shares.keys().chain(self.moving.surplus(&self.shares));
        let replicas = |cluster: &String| {
            self.moving.replicas(cluster, self.shares.get(cluster).copied().unwrap_or(0))
        };
        clusters.map(|cluster| (cluster.clone(), replicas(cluster))).collect()
    }

    fn assign(&mut self, new: Shares, is_scale_down: bool) {
        self.moving.record(&Change { old: &self.shares, new: &new, is_scale_down, now: self.now });
        self.shares = new;
        self.reconcile();
    }

    fn start_pods(&mut self, cluster: &str, count: u32) {
        *self.ready.entry(cluster.to_owned()).or_default() += count;
        self.reconcile();
    }

    fn reconcile(&mut self) {
        loop {
            let sent = self.sent();
            self.ready.retain(|cluster, _| sent.contains_key(cluster));
            self.ready.iter_mut().for_each(|(cluster, ready)| *ready = sent[cluster].min(*ready));
            let before = self.moving.clone();
            let is_ready = |cluster: &str| self.ready.get(cluster) == sent.get(cluster);
            self.moving.observe(&self.shares, is_ready);
            if self.moving == before {
                return;
            }
        }
    }
}

#[test]
fn only_what_has_a_successor_is_kept() {
    // Each step is new shares, `down` and new shares, `ready` and a cluster, or `later`.
    let cases: [(&str, &[&str], &str); 16] = [
        ("a=2", &["b=2"], "a=2 b=2"),
        ("a=2", &["b=2", "ready b"], "b=2"),
        ("a=0", &["b=0"], "a=0 b=0"),
        ("a=4", &["a=2 b=2"], "a=4 b=2"),
        ("a=3 b=1", &["a=1 b=3"], "a=3 b=3"),
        ("a=4", &["b=2 c=2", "ready b"], "a=4 b=2 c=2"),
        ("a=2 b=2", &["a=2"], "a=2"),
        ("a=2 b=2", &["a=3 b=3", "down a=3 b=2"], "a=3 b=2"),
        ("a=2", &["b=2", "a=2"], "a=2"),
        ("a=4", &["b=4", "a=2 b=2"], "a=4 b=2"),
        ("a=4", &["b=4", "down b=2"], "a=4 b=2"),
        ("a=4 z=4", &["b=4 z=4", "down b=2 z=2"], "a=4 b=2 z=2"),
        ("a=2", &["b=2", "later", "c=2"], "a=2 b=2 c=2"),
        ("a=2", &["a=2 b=2", "b=2"], "a=2 b=2"),
        ("a=2 z=2", &["a=2 b=2 z=2", "later", "b=2 z=2"], "b=2 z=2"),
        // The four replicas on b never start, and it must not wait for them to get down to two.
        ("a=4", &["b=4", "c=4", "a=2 b=2"], "a=4 b=2 c=4"),
    ];
    for (start, steps, expected) in cases {
        let mut fleet = Fleet::healthy(shares(start));
        for step in steps {
            match step.split_once(' ') {
                Some(("ready", cluster)) => fleet.start_pods(cluster, 9),
                Some(("down", new)) => fleet.assign(shares(new), true),
                _ if *step == "later" => fleet.now += jiff::SignedDuration::from_hours(1),
                _ => fleet.assign(shares(step), false),
            }
        }
        assert_eq!(fleet.sent(), shares(expected), "{start}, then {steps:?}");
    }
}

#[test]
fn a_move_whose_history_is_lost_still_waits() {
    let mut fleet = Fleet::healthy(shares("a=4 b=2"));
    fleet.ready.remove("b");
    fleet.moving = Move::unknown(&fleet.shares, fleet.now);
    fleet.assign(shares("a=2 b=2"), false);
    assert_eq!(fleet.sent(), shares("a=4 b=2"));
    fleet.start_pods("b", 2);
    assert_eq!(fleet.sent(), shares("a=2 b=2"));
}

#[derive(Clone, Debug)]
enum Step {
    Assign(Shares),
    StartPods(&'static str, u32),
}

/// Six replicas: divided in any way, or three on each of two clusters.
fn any_shares() -> impl Strategy<Value = Shares> {
    let counted = |clusters: Vec<&str>, each: u32| {
        let mut shares = Shares::new();
        clusters.into_iter().for_each(|name| *shares.entry(name.into()).or_default() += each);
        shares
    };
    prop_oneof![
        prop::collection::vec(prop::sample::select(&NAMES[..]), 6)
            .prop_map(move |clusters| counted(clusters, 1)),
        prop::sample::subsequence(&NAMES[..], 2).prop_map(move |clusters| counted(clusters, 3)),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        any_shares().prop_map(Step::Assign),
        (prop::sample::select(&NAMES[..]), 1..7_u32)
            .prop_map(|(cluster, count)| Step::StartPods(cluster, count)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_series_of_moves_leaves_too_few_ready_replicas_and_each_ends(
        start in any_shares(),
        steps in prop::collection::vec(any_step(), 1..24),
    ) {
        let mut fleet = Fleet::healthy(start);
        for step in steps {
            match step {
                Step::Assign(new) => fleet.assign(new, false),
                Step::StartPods(cluster, count) => fleet.start_pods(cluster, count),
            }
            prop_assert!(fleet.ready.values().sum::<u32>() >= 6, "{:?}", fleet.ready);
        }
        NAMES.iter().for_each(|cluster| fleet.start_pods(cluster, 6));
        prop_assert_eq!(fleet.sent(), fleet.shares);
        prop_assert_eq!(fleet.moving, Move::default());
    }
}
