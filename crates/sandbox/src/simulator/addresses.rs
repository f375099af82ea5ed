//! Addresses from the ranges that RFC 5737 reserves for documentation. Loopback addresses would not
//! do, since the API server refuses them as a Service's endpoints.

use std::collections::HashSet;

pub(super) const NODE: &str = "192.0.2.1";

pub(super) fn for_pod(taken: &HashSet<String>) -> String {
    let in_network = |network| (1..=254).map(move |host| format!("{network}.{host}"));
    first_free(["198.51.100", "203.0.113"].into_iter().flat_map(in_network), taken)
}

pub(super) fn for_load_balancer(taken: &HashSet<String>) -> String {
    first_free((2..=254).map(|host| format!("192.0.2.{host}")), taken)
}

/// Nothing is sent to these addresses, so it does no harm to share the node's once they run out.
fn first_free(mut range: impl Iterator<Item = String>, taken: &HashSet<String>) -> String {
    range.find(|address| !taken.contains(address)).unwrap_or_else(|| NODE.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_get_their_own_addresses_until_there_are_none_left() {
        let mut taken = HashSet::new();
        for _ in 0..508 {
            assert!(taken.insert(for_pod(&taken)));
        }
        assert!(!taken.contains(NODE));
        assert_eq!(for_pod(&taken), NODE);
    }
}
