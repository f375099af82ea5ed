//! Spreads a record's entries over pages, since those of 10,000 objects fit into no single object.

use std::collections::BTreeMap;

use towline_api::{work::ResourceIdentifier, work_status::AppliedResource};

pub(crate) type Entries = BTreeMap<ResourceIdentifier, AppliedResource>;

/// It leaves room for the record's annotations.
const MAX_PAGE_BYTES: usize = 1 << 20;
/// An entry's field names and punctuation, and the UID that it may have yet to get.
const ENTRY_OVERHEAD_BYTES: usize = 110;

/// Returns at least as many pages as are stored. An entry never moves to another page, so that a
/// crash between the writes of two pages loses none.
pub(crate) fn assign(stored: &[Entries], mut entries: Entries) -> Vec<Vec<AppliedResource>> {
    let kept = |page: &Entries| page.keys().filter_map(|object| entries.remove(object)).collect();
    let mut pages: Vec<Vec<_>> = stored.iter().map(kept).collect();
    let mut new = entries.into_values().peekable();
    for number in 0.. {
        if new.peek().is_none() {
            break;
        }
        pages.resize_with(pages.len().max(number + 1), Vec::new);
        let page = &mut pages[number];
        let mut bytes: usize = page.iter().map(size).sum();
        while bytes < MAX_PAGE_BYTES
            && let Some(entry) = new.next()
        {
            bytes += size(&entry);
            page.push(entry);
        }
    }
    for page in &mut pages {
        page.sort();
    }
    pages
}

fn size(entry: &AppliedResource) -> usize {
    let AppliedResource { group, version, resource, namespace, name, .. } = entry;
    ENTRY_OVERHEAD_BYTES
        + [group, version, resource, namespace, name].map(String::len).iter().sum::<usize>()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use towline_api::json_limits::stored_size;

    use super::*;

    fn entries(numbers: impl Iterator<Item = usize>) -> Entries {
        let entry = |number| json!({ "version": "v1", "resource": "configmaps", "name": format!("{number:0100}"), "uid": "u".repeat(36) });
        numbers
            .map(|number| from_value::<AppliedResource>(entry(number)).unwrap())
            .map(|it| (it.identifier(), it))
            .collect()
    }

    #[test]
    fn each_page_fits_and_no_entry_changes_its_page() {
        let first = assign(&[], entries(1000..11_000));
        assert_eq!(first.len(), 3);
        assert!(first.iter().all(|page| stored_size(page) < MAX_PAGE_BYTES + 1000));
        let stored: Vec<Entries> = first
            .iter()
            .map(|page| page.iter().map(|it| (it.identifier(), it.clone())).collect())
            .collect();
        let second = assign(&stored, entries((0..11_000).step_by(2)));
        assert_eq!(second.concat().len(), 5500);
        for (number, page) in second.iter().enumerate() {
            let was_on = |entry: &AppliedResource| {
                stored.iter().position(|old| old.contains_key(&entry.identifier()))
            };
            assert!(page.iter().all(|entry| was_on(entry).is_none_or(|old| old == number)));
        }
    }
}
