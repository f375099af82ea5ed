//! The first page: what is wrong, the totals, and the clusters by the way that they reach the hub.

use std::fmt::Debug;

use maud::{Markup, html};

use super::{plurals::ROLLOUTS, routes, troubles};
use crate::{
    overview::{ClusterState, Gap, Tally, Tone, WorkState, merged_by_cause, tally},
    ui::{
        address::{Listing, MatrixAddress, Page},
        context::Context,
        widgets::{bar, card, counts, empty, link, shares},
    },
};

pub(super) fn page(context: Context<'_>, filter: &str) -> Markup {
    let view = context.view;
    let overview = &view.overview;
    let all = merged_by_cause(&overview.troubles);
    let nothing =
        if view.unread.is_empty() { "Nothing does." } else { "Nothing that you can see does." };
    let needs_attention = html! {
        @if all.is_empty() { p.empty { span.mark.good { (nothing) } } }
        (troubles::list(context, &all.iter().collect::<Vec<_>>()))
    };
    html! {
        h1.unseen { "Overview" }
        (card("troubles", "Needs attention", needs_attention))
        div.tiles {
            (tile(&Page::Fleet, "Clusters", Ok(&overview.cluster_counts()), ClusterState::tone))
            (applications(context))
            (tile(&Page::Matrix(MatrixAddress::default()), "Works", view.gap_in_works().map_or(Ok(&overview.works), Err), WorkState::tone))
        }
        (routes::card(context, filter))
    }
}

fn applications(context: Context<'_>) -> Markup {
    let page = Page::Applications(Listing::default());
    let rollouts = &context.view.overview.rollouts;
    if let Some(gap) = context.view.gap(&[ROLLOUTS]).filter(|_| rollouts.is_empty()) {
        return tile::<Tone>(&page, "Applications", Err(gap), |tone| tone);
    }
    let states = tally(rollouts.iter().map(|rollout| (rollout.tone(), rollout.word())));
    html! {
        section.card {
            h2 { b { (rollouts.len()) } " " (link(&page, "Applications")) }
            (bar(states.iter().map(|((tone, _), count)| (*tone, *count))))
            (counts(states.into_iter().map(|((tone, word), count)| (tone, word, count))))
        }
    }
}

fn tile<S: Copy + Debug>(
    page: &Page,
    noun: &str,
    states: Result<&Tally<S>, Gap>,
    tone: fn(S) -> Tone,
) -> Markup {
    html! {
        section.card {
            @match states {
                Ok(states) => {
                    h2 { b { (states.values().sum::<usize>()) } " " (link(page, noun)) }
                    (shares(states, tone))
                }
                Err(gap) => { h2 { (noun) } (empty(format!("They are {gap}."))) }
            }
        }
    }
}
