//! Tells when the failures of several clusters or objects have one cause.

use std::{cmp::Reverse, collections::HashMap, mem::discriminant, net::Ipv4Addr};

use super::{
    tally::group_by,
    targets::Target,
    tone::Tone,
    trouble::{Subject, Trouble},
};
use crate::words::{sentence, some_of};

const MAX_NAMED_OBJECTS: usize = 3;

/// Equal for messages that differ only in addresses, which each cluster assigns by itself.
pub(super) fn cause_of(message: &str) -> String {
    let is_separator = |character: char| !character.is_ascii_digit() && character != '.';
    let without_address = |piece| match str::trim_end_matches(piece, is_separator) {
        word if word.trim_end_matches('.').parse::<Ipv4Addr>().is_ok() => "*",
        _ => piece,
    };
    message.split_inclusive(is_separator).map(without_address).collect()
}

/// The worst come first, and of those the cause with the most clusters. No group is empty.
pub(crate) fn targets_by_cause<'a>(
    targets: impl IntoIterator<Item = Target<'a>>,
) -> Vec<Vec<Target<'a>>> {
    let groups = group_by(targets, |it| (it.state, it.is_timed_out, cause_of(&it.reason)));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (group.first().map(|it| it.state), Reverse(group.len())));
    groups
}

/// Rollouts, Placements or bindings with the same problem become one trouble, in the place of the
/// first. It is for people, since programs expect an entry for each object.
pub fn merged_by_cause(troubles: &[Trouble]) -> Vec<Trouble> {
    let mut merged: Vec<(Trouble, Vec<&str>)> = Vec::new();
    let mut places = HashMap::new();
    for trouble in troubles {
        let (Subject::Rollout(path) | Subject::Placement(path) | Subject::Binding(path)) =
            &trouble.subject
        else {
            merged.push((trouble.clone(), Vec::new()));
            continue;
        };
        // Such a text is the object's kind, its path, and then its problem.
        let problem =
            trouble.text.split_once(&format!(" {path}")).map_or(&*trouble.text, |it| it.1);
        let cause =
            (discriminant(&trouble.subject), trouble.severity == Tone::Bad, cause_of(problem));
        let place = *places.entry(cause).or_insert(merged.len());
        match merged.get_mut(place) {
            Some((_, others)) => others.push(path),
            None => merged.push((trouble.clone(), Vec::new())),
        }
    }
    let describe = |(mut first, others): (Trouble, Vec<&str>)| {
        if !others.is_empty() {
            let others = some_of(&others, MAX_NAMED_OBJECTS);
            first.text = format!("{} The same goes for {others}.", sentence(&first.text));
        }
        first
    };
    merged.into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_with_one_problem_are_one_line() {
        let trouble = |(path, why): (&str, &str)| Trouble {
            severity: Tone::Warning,
            since: None,
            text: format!("Rollout {path}: {why}"),
            advice: String::new(),
            subject: Subject::Rollout(path.into()),
        };
        let troubles = [("n/a", "c1 is offline"), ("n/b", "c2 failed"), ("n/c", "c1 is offline")];
        let merged = merged_by_cause(&troubles.map(trouble));
        assert_eq!(
            Vec::from_iter(merged.iter().map(|it| &it.text)),
            ["Rollout n/a: c1 is offline. The same goes for n/c.", "Rollout n/b: c2 failed"]
        );
    }

    #[test]
    fn only_addresses_are_ignored() {
        let refused = |address| cause_of(&format!("dial tcp {address}: connection refused"));
        assert_eq!(refused("10.96.0.7:443"), refused("172.20.13.200:443"));
        assert_ne!(refused("10.96.0.7:443"), refused("10.96.0.7:8443"));
        assert_ne!(cause_of("no image web:1.2.3"), cause_of("no image web:1.2.4"));
    }
}
