//! How far an object that runs to an end has got, in the form that the AppliedManifestWork keeps.

use std::fmt;

use towline_kinds::health::{Health, State};

const LOST: &str = "It was deleted while the agent was not watching, and may have run to its end. It is not run again until its manifest changes.";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Run {
    Started,
    /// A `Complete` rule says that it has ended, but not how.
    Ended,
    Succeeded,
    Failed(String),
}

impl Run {
    /// A note is a manifest's digest, and then the run as text.
    pub(super) fn from_note(note: &str, digest: &str) -> Option<Self> {
        Some(match note.strip_prefix(digest)? {
            " started" => Self::Started,
            " succeeded" => Self::Succeeded,
            rest => rest
                .strip_prefix(" failed ")
                .map_or(Self::Ended, |reason| Self::Failed(reason.into())),
        })
    }

    /// A success of whichever manifest.
    pub(super) fn success_in(note: &str) -> Option<Self> {
        let (digest, _) = note.split_once(' ')?;
        Self::from_note(note, digest).filter(|run| *run == Self::Succeeded)
    }

    pub(super) fn has_ended(&self) -> bool {
        *self != Self::Started
    }

    pub(super) fn health(&self) -> Option<Health> {
        match self {
            Self::Started => Some(Health::new(State::Unknown, LOST)),
            Self::Ended => None,
            Self::Succeeded => Some(Health::new(State::Healthy, "It has succeeded.")),
            Self::Failed(reason) => Some(Health::new(State::Failed, reason)),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started => f.write_str(" started"),
            Self::Ended => Ok(()),
            Self::Succeeded => f.write_str(" succeeded"),
            Self::Failed(reason) => write!(f, " failed {reason}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_holds_for_its_own_manifest_alone_and_a_bare_digest_means_ended() {
        for run in
            [Run::Started, Run::Ended, Run::Succeeded, Run::Failed("It failed badly.".into())]
        {
            assert_eq!(Run::from_note(&format!("abc{run}"), "abd"), None);
            assert_eq!(Run::from_note(&format!("abc{run}"), "abc"), Some(run));
        }
        assert_eq!(Run::from_note("abc", "abc"), Some(Run::Ended));
    }
}
