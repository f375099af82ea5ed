//! The filter for clusters: a selector in kubectl's syntax, or one word.

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::selector::{LabelSelector, SelectorError};

use crate::{overview::Cluster, words::count};

pub(super) const PLACEHOLDER: &str = "Name, state or selector, as in env=prod";

pub(super) enum ClusterFilter {
    Selector(LabelSelector),
    /// A part of a name or of a route, a whole state, or the key of a label.
    Word(String),
    Invalid(SelectorError),
}

impl ClusterFilter {
    pub(super) fn read(text: &str) -> Self {
        let text = text.trim();
        if !text.contains(['=', '!', '(', ',', ' ']) {
            return Self::Word(text.to_owned());
        }
        text.parse().map_or_else(Self::Invalid, Self::Selector)
    }

    pub(super) fn takes(&self, cluster: &Cluster) -> bool {
        let labels = cluster.object.labels();
        match self {
            Self::Selector(selector) => selector.matches_unchecked(labels),
            Self::Word(word) => {
                cluster.name.contains(&word.to_lowercase())
                    || cluster.via().contains(word)
                    || format!("{:?}", cluster.state).eq_ignore_ascii_case(word)
                    || labels.contains_key(word)
            }
            Self::Invalid(_) => false,
        }
    }

    /// Says how many clusters match, or what is wrong with the filter.
    pub(super) fn outcome(&self, matches: usize, total: usize) -> Markup {
        html! {
            p #matches .muted role="status" {
                @match self {
                    Self::Invalid(error) => span.mark.warning { "That is no selector: " (error) "." },
                    Self::Word(word) if word.is_empty() && matches == total => (count(total, "cluster")),
                    _ => { (matches) " of " (count(total, "cluster")) }
                }
            }
        }
    }
}
