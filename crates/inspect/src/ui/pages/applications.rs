//! The list of applications, and of other rollouts.

use maud::{Markup, html};

use super::plurals::ROLLOUTS;
use crate::{
    overview::{Rollout, WorkState},
    ui::{
        address::{Listing, Page},
        context::Context,
        widgets::{
            ROWS_PER_PAGE, age, badge, empty, filters, link, paged, search_field, shares, table,
        },
    },
};

pub(super) fn page(context: Context<'_>, listing: &Listing) -> Markup {
    let all = &context.view.overview.rollouts;
    let takes = |it: &&Rollout| listing.takes(&format!("{} {}", it.key(), it.word()));
    let matching: Vec<_> = all.iter().filter(takes).collect();
    let (shown, pages) = paged(&matching, ROWS_PER_PAGE, listing, Page::Applications);
    let rows = html! { @for rollout in shown { (row(context, rollout)) } };
    html! {
        div.heading {
            h1 { "Applications" }
            (filters(Some("rollouts"), search_field("Filter applications", "Name or state", &listing.filter)))
        }
        section #applications .card {
            @if all.is_empty() {
                (context.none_of(&[ROLLOUTS], html! {
                    "There are none. To ship one, run: " code { "towline apply NAME -f FILE --all-clusters" }
                }))
            }
            @else if shown.is_empty() { (empty("None matches.")) }
            @else { (table(&["Name", "Revision", "State", "For", "Clusters", "Note"], rows)) (pages) }
        }
    }
}

fn row(context: Context<'_>, rollout: &Rollout) -> Markup {
    let key = rollout.key();
    let stored = context.view.stored_rollouts.get(&key);
    html! {
        tr data-key=(key) {
            td.name { (link(&Page::Application(key.clone()), &key)) }
            td { @if let Some(number) = stored.and_then(|it| context.views.present_revision(it)) { span.label { "Revision " } (number) } }
            td { (badge(rollout.tone(), rollout.word())) }
            td { (age(rollout.since)) }
            td.shares { (shares(&rollout.clusters, WorkState::tone)) }
            td.prose { @if let Some(cause) = rollout.causes.first() { (cause) } }
        }
    }
}
