//! Tells when the failures of several clusters have one cause.

use std::{cmp::Reverse, net::Ipv4Addr};

use super::{tally::group_by, targets::Target};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_are_ignored() {
        let refused = |address| cause_of(&format!("dial tcp {address}: connection refused"));
        assert_eq!(refused("10.96.0.7:443"), refused("172.20.13.200:443"));
        assert_ne!(refused("10.96.0.7:443"), refused("10.96.0.7:8443"));
        assert_ne!(cause_of("no image web:1.2.3"), cause_of("no image web:1.2.4"));
    }
}
