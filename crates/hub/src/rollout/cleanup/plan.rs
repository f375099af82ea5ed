//! Which of an application's Bundles and Secrets are still needed.

use std::{collections::BTreeSet, sync::Arc};

use towline_application::bundle::Index;

/// An index that something refers to.
pub(super) struct Reference {
    pub(super) name: String,
    /// Nothing if it is missing or damaged.
    pub(super) index: Option<Arc<Index>>,
    /// Only an earlier revision refers to it, and no cluster has it.
    pub(super) is_only_history: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Needed {
    pub(super) bundles: BTreeSet<String>,
    pub(super) secrets: BTreeSet<String>,
}

/// Nothing if an index that is in use cannot be read. Any Bundle may then be one of its chunks.
pub(super) fn needed(references: &[Reference]) -> Option<Needed> {
    let mut needed = Needed::default();
    for Reference { name, index, is_only_history } in references {
        needed.bundles.insert(name.clone());
        match index {
            Some(index) => {
                needed.bundles.extend(index.chunks(name));
                needed.secrets.extend(index.secrets.iter().cloned());
            }
            None if *is_only_history => {}
            None => return None,
        }
    }
    Some(needed)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_unreadable_index_keeps_everything_unless_it_is_only_history() {
        let index = Arc::new(
            from_value::<Index>(json!({ "version": "1", "chunks": ["c"], "secrets": ["s"] }))
                .unwrap(),
        );
        let whole = || Reference {
            name: "web-a".into(),
            index: Some(index.clone()),
            is_only_history: true,
        };
        let lost =
            |is_only_history| Reference { name: "web-b".into(), index: None, is_only_history };
        let expected = Needed {
            bundles: ["web-a", "web-b", "web-c"].map(String::from).into(),
            secrets: ["s".into()].into(),
        };
        assert_eq!(needed(&[whole(), lost(true)]), Some(expected));
        assert_eq!(needed(&[whole(), lost(false)]), None);
        assert_eq!(needed(&[]), Some(Needed::default()));
    }
}
