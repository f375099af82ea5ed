//! Since when a rollout has been in its phase.
//!
//! A condition's time moves only with its status, and all phases but one share the status of
//! [`ROLLOUT`]. So each of those has a further condition, such as `towline.dev/RolloutStopped`.

use jiff::Timestamp;

use crate::{
    Condition, Conditions,
    replica_set::{Phase, ROLLOUT},
};

const UNFINISHED: [Phase; 6] = [
    Phase::Incomplete,
    Phase::Progressing,
    Phase::Paused,
    Phase::Stopped,
    Phase::Waiting,
    Phase::Invalid,
];

impl Conditions {
    pub fn set_phase(
        &mut self,
        phase: Phase,
        message: &str,
        generation: Option<i64>,
        now: Timestamp,
    ) {
        let reason = format!("{phase:?}");
        // An earlier release moved the time of this one with each phase.
        let known = self.get(ROLLOUT).filter(|old| old.reason == reason);
        let since = known.and_then(|old| old.last_transition_time.timestamp()).unwrap_or(now);
        let rollout = Condition::new(ROLLOUT, phase == Phase::Complete, &reason, message);
        self.set(rollout.at_generation(generation), now);

        for other in UNFINISHED.into_iter().filter(|other| *other != phase) {
            let type_ = type_of(&format!("{other:?}"));
            // A rollout waits whenever its Placement decides again, and then is as it was.
            let stays =
                |old: &Condition| phase == Phase::Waiting && old.observed_generation == generation;
            self.retain(|old| old.type_ != type_ || stays(old));
        }
        if phase != Phase::Complete {
            let own = Condition::new(&type_of(&reason), true, &reason, "");
            self.set(own.at_generation(generation), since);
        }
    }

    pub fn phase_since(&self) -> Option<Timestamp> {
        let rollout = self.get(ROLLOUT)?;
        self.get(&type_of(&rollout.reason)).unwrap_or(rollout).last_transition_time.timestamp()
    }
}

fn type_of(phase: &str) -> String {
    format!("towline.dev/Rollout{phase}")
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, *};

    /// The phases come a second apart. Returns the times of the last phase and of the status.
    fn times(phases: &[Phase]) -> [i64; 2] {
        let mut conditions = Conditions::default();
        for (second, phase) in (0..).zip(phases) {
            conditions.set_phase(*phase, "", Some(1), Timestamp::from_second(second).unwrap());
        }
        let of_status = conditions.get(ROLLOUT).unwrap().last_transition_time.timestamp();
        [conditions.phase_since(), of_status].map(|time| time.unwrap().as_second())
    }

    #[test]
    fn a_phase_keeps_its_age_while_a_placement_decides_again() {
        assert_eq!(times(&[Progressing, Stopped, Waiting, Stopped]), [1, 0]);
        assert_eq!(times(&[Progressing, Stopped, Progressing, Stopped]), [3, 0]);
        assert_eq!(times(&[Progressing, Stopped, Waiting]), [2, 0]);
        assert_eq!(times(&[Stopped, Complete, Complete]), [1, 1]);
        assert_eq!(times(&[Stopped, Complete, Stopped]), [2, 2]);
    }
}
