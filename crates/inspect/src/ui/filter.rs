//! The filter for clusters: a selector in kubectl's syntax, in which a bare word may also be a name or a state.

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::selector::{LabelSelector, SelectorError, split_terms};

use crate::{
    overview::{Cluster, WorkState},
    words::count,
};

pub(super) const PLACEHOLDER: &str = "Name, state or selector, as in env=prod";

pub(super) struct ClusterFilter {
    words: Vec<String>,
    selector: Result<LabelSelector, SelectorError>,
}

impl ClusterFilter {
    pub(super) fn read(text: &str) -> Self {
        let (words, terms): (Vec<_>, Vec<_>) = split_terms(text)
            .map(str::trim)
            .filter(|term| !term.is_empty())
            .partition(|term| !term.contains(['=', '!', '(', ' ']));
        let selector =
            if terms.is_empty() { Ok(LabelSelector::default()) } else { terms.join(",").parse() };
        Self { words: words.into_iter().map(str::to_owned).collect(), selector }
    }

    /// `states` are those of what the cluster has been sent.
    pub(super) fn takes(
        &self,
        cluster: &Cluster,
        states: impl Iterator<Item = WorkState> + Clone,
    ) -> bool {
        let labels = cluster.object.labels();
        let describes = |word: &String| {
            cluster.name.contains(&word.to_lowercase())
                || cluster.via().contains(word)
                || format!("{:?}", cluster.state).eq_ignore_ascii_case(word)
                || states.clone().any(|state| format!("{state:?}").eq_ignore_ascii_case(word))
        };
        let has_words = self.words.iter().all(|word| labels.contains_key(word))
            || self.words.iter().any(describes);
        has_words && self.selector.as_ref().is_ok_and(|selector| selector.matches_unchecked(labels))
    }

    /// Says how many clusters match, or what is wrong with the filter.
    pub(super) fn outcome(&self, matches: usize, total: usize) -> Markup {
        html! {
            p #matches .muted role="status" {
                @if let Err(error) = &self.selector { span.mark.warning { "That is no selector: " (error) "." } }
                @else { (matches) " of " (count(total, "cluster")) }
            }
        }
    }
}
