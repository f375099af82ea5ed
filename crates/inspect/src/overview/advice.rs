//! The form of a trouble's advice: sentences, and at most one command, which comes last.

use super::cluster::Cluster;
use crate::words::quoted;

const BEFORE_COMMAND: &str = "run: ";
const MAX_NAMES_IN_COMMAND: usize = 20;

/// A trouble's advice, taken apart.
#[derive(Debug, PartialEq)]
pub(crate) struct Advice<'a> {
    pub(crate) words: &'a str,
    /// It is empty if there is none.
    pub(crate) command: &'a str,
    /// The command needs a cluster's own kubeconfig, and not the hub's.
    pub(crate) is_for_a_cluster: bool,
}

impl<'a> Advice<'a> {
    pub(crate) fn read(text: &'a str) -> Self {
        let is_command = ["towline ", "kubectl "].iter().any(|program| text.starts_with(program));
        let start = match text.find(BEFORE_COMMAND) {
            _ if is_command => 0,
            Some(place) => place + BEFORE_COMMAND.len(),
            None => text.len(),
        };
        let (words, command) = text.split_at(start);
        let last_sentence = words.rsplit(". ").next().unwrap_or_default();
        let is_for_a_cluster =
            last_sentence.starts_with("On ") && !last_sentence.starts_with("On the hub");
        Self { words: words.trim_end(), command, is_for_a_cluster }
    }
}

/// Advice to run a command on these clusters. `condition`, if there is one, stands before "run".
pub(crate) fn advice_for(condition: &str, command: &str, clusters: &[&Cluster]) -> String {
    let mut names: Vec<_> = clusters.iter().map(|cluster| quoted(&cluster.name)).collect();
    names.sort();
    let total = names.len();
    names.truncate(MAX_NAMES_IN_COMMAND);
    let lead = match (condition, total > names.len()) {
        ("", false) => String::new(),
        (_, false) => format!("{condition}, {BEFORE_COMMAND}"),
        ("", true) => format!("For the first {} of {total}, {BEFORE_COMMAND}", names.len()),
        (_, true) => {
            format!("{condition}, for the first {} of {total}, {BEFORE_COMMAND}", names.len())
        }
    };
    format!("{lead}towline {command} {}", names.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_is_told_from_the_words() {
        for (words, command, is_for_a_cluster) in [
            ("", "towline explain 'role/run: b' -n c", false),
            ("Check it first. On one of them, run:", "towline doctor", true),
            ("It is not running. On the hub, run:", "towline doctor", false),
            ("To cancel it, run:", "kubectl delete fleetoperation a", false),
            ("Keep the old CA.", "", false),
        ] {
            let text = format!("{words} {command}");
            assert_eq!(Advice::read(text.trim()), Advice { words, command, is_for_a_cluster });
        }
    }
}
