//! Tells a cluster that lacks a kind from one that serves it in another version.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use towline_api::names::is_dns_label;

/// Each costs a request, and the cluster chooses how many it lists.
const MAX_VERSIONS: usize = 8;

/// A request for a list of a kind outside the core group, which has only one version.
pub(crate) struct GroupedList<'a> {
    group: &'a str,
    version: &'a str,
    rest: &'a str,
}

impl<'a> GroupedList<'a> {
    /// `target` is a path and a query.
    pub(crate) fn parse(target: &'a str) -> Option<Self> {
        let (group, rest) = target.strip_prefix("/apis/")?.split_once('/')?;
        let (version, rest) = rest.split_once('/')?;
        Some(Self { group, version, rest })
    }

    pub(crate) fn group_path(&self) -> String {
        format!("/apis/{}", self.group)
    }

    /// Each other version in the group's discovery document, with the same request for it.
    pub(crate) fn in_other_versions(&self, document: &[u8]) -> Vec<(String, String)> {
        let served = serde_json::from_slice::<APIGroup>(document).unwrap_or_default().versions;
        let versions = served.into_iter().map(|served| served.version);
        let others = versions.filter(|version| version != self.version && is_dns_label(version));
        let with_target = |version: String| {
            let target = format!("{}/{version}/{}", self.group_path(), self.rest);
            (version, target)
        };
        others.take(MAX_VERSIONS).map(with_target).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_well_formed_versions_are_tried() {
        let versions = ["v2", "v1", "../x"].map(|it| json!({"groupVersion": "", "version": it}));
        let document = json!({"name": "a.io", "versions": versions}).to_string();
        let list = GroupedList::parse("/apis/a.io/v2/widgets?limit=1").unwrap();
        assert_eq!(
            list.in_other_versions(document.as_bytes()),
            [("v1".into(), "/apis/a.io/v1/widgets?limit=1".into())]
        );
        assert!(list.in_other_versions(b"nonsense").is_empty());
        assert!(
            ["/api/v1/pods?", "/apis/a.io/v2?"].iter().all(|it| GroupedList::parse(it).is_none())
        );
    }
}
