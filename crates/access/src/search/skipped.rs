//! The clusters that a page lacks, as `Warning` headers.

use std::collections::BTreeMap;

use http::HeaderValue;
use towline_api::{
    abridge,
    access::SKIPPED_WARNING,
    words::{count, some_of},
};

const MAX_NAMES: usize = 100;
const MAX_DETAIL_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Denied,
    NoConsent,
    NoTunnel,
    Refused,
    OtherVersion,
    TimedOut,
    Failed,
    Nonsense,
}

#[derive(Debug)]
pub(crate) struct Skip {
    pub(crate) cause: Cause,
    /// It may come from the cluster. It is empty if the cause says all.
    pub(crate) detail: String,
}

#[derive(Default)]
pub(crate) struct Skipped(BTreeMap<Cause, Group>);

#[derive(Default)]
struct Group {
    clusters: Vec<String>,
    first_detail: String,
}

impl Cause {
    fn words(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::OtherVersion => "other version",
            Self::NoConsent => "no consent",
            Self::NoTunnel => "no tunnel",
            Self::Refused => "refused",
            Self::TimedOut => "timed out",
            Self::Failed => "failed",
            Self::Nonsense => "the answer is not a list",
        }
    }

    pub(crate) fn with(self, detail: impl ToString) -> Skip {
        Skip { cause: self, detail: detail.to_string() }
    }
}

impl Skipped {
    pub(crate) fn add(&mut self, cluster: &str, skip: Skip) {
        let first = || Group { clusters: Vec::new(), first_detail: skip.detail };
        self.0.entry(skip.cause).or_insert_with(first).clusters.push(cluster.to_owned());
    }

    /// One sentence for each cause.
    pub(crate) fn sentences(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(cause, Group { clusters, first_detail })| {
            let number = count(clusters.len(), "cluster");
            let names = some_of(clusters, MAX_NAMES);
            let mut sentence = format!("{SKIPPED_WARNING} {number} ({}): {names}.", cause.words());
            if let Some(first) = clusters.first().filter(|_| !first_detail.is_empty()) {
                sentence += &format!(" {first}: {}", abridge(first_detail, MAX_DETAIL_CHARS));
            }
            sentence
        })
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = HeaderValue> {
        self.sentences().filter_map(|sentence| {
            let printable = sentence.replace(char::is_control, " ");
            let quoted = printable.replace('\\', r"\\").replace('"', r#"\""#);
            HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_are_counted_and_named_whatever_they_say() {
        let mut skipped = Skipped::default();
        skipped.add("a", Cause::Refused.with("User \"x\"\r\n\x1b[2J\\"));
        skipped.add("b", Cause::Refused.with("other"));
        for number in 0..MAX_NAMES + 2 {
            skipped.add(&format!("c{number}"), Cause::TimedOut.with(""));
        }
        let warnings: Vec<_> = skipped.warnings().collect();
        assert_eq!(
            warnings[0],
            r#"299 - "Skipped 2 clusters (refused): a, b. a: User \"x\"   [2J\\""#
        );
        let second = warnings[1].to_str().unwrap();
        assert!(second.starts_with("299 - \"Skipped 102 clusters (timed out): c0, c1"), "{second}");
        assert!(second.ends_with("c99 and 2 more.\""), "{second}");
    }
}
