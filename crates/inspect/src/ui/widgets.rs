//! The parts that several pages share.

use std::fmt::{Debug, Display};

use jiff::Timestamp;
use maud::{Markup, Render, html};
use towline_api::{Condition, Conditions};

use super::address::{Listing, Page};
use crate::overview::{Tally, Tone};

/// Up to this many clusters are drawn with their names, and more as shapes.
pub(super) const MAX_NAMED: usize = 60;
pub(super) const ROWS_PER_PAGE: usize = 100;
const MAX_OPEN_LINKS: usize = 12;

/// A tone is rendered as the name of a CSS class.
impl Render for Tone {
    fn render_to(&self, text: &mut String) {
        text.push_str(match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Quiet => "quiet",
            Self::Busy => "busy",
            Self::Good => "good",
        });
    }
}

pub(super) fn badge(tone: Tone, word: impl Render) -> Markup {
    html! { span class={ "badge " (tone) } { (word) } }
}

pub(super) fn link(page: &Page, text: impl Display) -> Markup {
    html! { a href=(page.href()) { (text) } }
}

pub(super) fn cluster_link(name: &str) -> Markup {
    link(&Page::Cluster(name.into()), name)
}

/// The script turns it into an age, such as `5m`. So a page does not change while only time passes.
pub(super) fn age(since: Option<Timestamp>) -> Markup {
    time(since, "age")
}

/// The script turns it into words such as `in 3d` or `5m ago`.
pub(super) fn relative(instant: Timestamp) -> Markup {
    time(Some(instant), "relative")
}

fn time(instant: Option<Timestamp>, class: &str) -> Markup {
    html! {
        @if let Some(text) = instant.map(|instant| format!("{instant:.0}")) {
            time class=(class) datetime=(text) title=(text) { (text) }
        }
    }
}

/// The first line of a page about one thing. `parent` is the page above it.
pub(super) fn title(parent: Option<&Page>, kind: &str, name: impl Display, rest: Markup) -> Markup {
    html! {
        div.title {
            p.kind { @if let Some(parent) = parent { (link(parent, parent.title())) " › " } (kind) }
            h1 { (name) }
            (rest)
        }
    }
}

pub(super) fn state_since(tone: Tone, word: impl Render, since: Option<Timestamp>) -> Markup {
    html! { (badge(tone, word)) @if since.is_some() { span.muted { "for " (age(since)) } } }
}

pub(super) fn note(tone: Tone, text: &str) -> Markup {
    html! { @if !text.is_empty() { p class={ "note message " (tone) } { (text) } } }
}

pub(super) fn empty(text: impl Render) -> Markup {
    html! { p.empty { (text) } }
}

pub(super) fn card(id: &str, heading: impl Render, contents: Markup) -> Markup {
    html! { section.card id=(id) { h2 { (heading) } (contents) } }
}

pub(super) fn table(header: &[&str], rows: Markup) -> Markup {
    html! {
        table.rows {
            thead { tr { @for name in header { th scope="col" { (name) } } } }
            tbody { (rows) }
        }
    }
}

pub(super) fn conditions(conditions: &Conditions, tone: impl Fn(&Condition) -> Tone) -> Markup {
    let rows = html! {
        @for condition in conditions.iter() {
            tr {
                td.name { (condition.type_) }
                td { (badge(tone(condition), format!("{:?}", condition.status))) }
                td { (age(condition.last_transition_time.timestamp())) }
                td.prose { (condition.message) }
            }
        }
    };
    match conditions.iter().next() {
        Some(_) => table(&["Type", "Status", "For", "Message"], rows),
        None => empty("There are none yet."),
    }
}

/// Draws a bar that is divided among the states, with their counts below it.
pub(super) fn shares<S: Copy + Debug>(tally: &Tally<S>, tone: fn(S) -> Tone) -> Markup {
    html! {
        (bar(tally.iter().map(|(state, count)| (tone(*state), *count))))
        (counts(tally.iter().map(|(state, count)| (tone(*state), format!("{state:?}"), *count))))
    }
}

pub(super) fn bar(parts: impl Iterator<Item = (Tone, usize)>) -> Markup {
    let mut segments = Vec::new();
    let mut total = 0;
    for (tone, count) in parts {
        segments.push(html! { rect class=(tone) x=(total) width=(count) height="1" {} });
        total += count;
    }
    html! {
        svg.bar viewBox={ "0 0 " (total.max(1)) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for segment in segments { (segment) }
        }
    }
}

pub(super) fn counts(states: impl Iterator<Item = (Tone, String, usize)>) -> Markup {
    let states: Vec<_> = states.collect();
    html! {
        p.counts {
            @for (tone, word, count) in &states {
                span class={ "mark " (tone) } { (count) " " (word.to_lowercase()) } " "
            }
            @if states.is_empty() { "none" }
        }
    }
}

pub(super) struct GridCell<'a> {
    pub(super) name: &'a str,
    pub(super) tone: Tone,
    /// In words.
    pub(super) state: String,
    pub(super) page: Page,
}

/// The Tab key stops only at the first cell, and the arrow keys reach the others.
pub(super) fn grid<'a>(cells: impl Iterator<Item = GridCell<'a>>, with_names: bool) -> Markup {
    html! {
        div.grid.named[with_names] {
            @for (index, cell) in cells.enumerate() {
                a class={ "cell mark " (cell.tone) } href=(cell.page.href())
                    aria-label={ (cell.name) ": " (cell.state) } tabindex=[(index > 0).then_some(-1)] {
                    @if with_names { (cell.name) }
                }
            }
        }
    }
}

/// Links to clusters. Of many, most are folded away.
pub(super) fn cluster_links(names: &[impl AsRef<str>], page: impl Fn(&str) -> Page) -> Markup {
    let (first, more) = names.split_at(names.len().min(MAX_OPEN_LINKS));
    let links = |names: &[_]| {
        html! { @for name in names { @let name: &str = AsRef::as_ref(name); (link(&page(name), name)) " " } }
    };
    html! {
        div.links {
            (links(first))
            @if !more.is_empty() { details { summary { (more.len()) " more" } div.links { (links(more)) } } }
        }
    }
}

/// A form whose fields are the filters in a page's address. `page` is that address's first parameter.
pub(super) fn filters(page: Option<&str>, fields: Markup) -> Markup {
    html! {
        form role="search" {
            @if let Some(page) = page { input type="hidden" name=(page); }
            (fields)
        }
    }
}

/// The key `/` leads to it.
pub(super) fn search_field(label: &str, placeholder: &str, value: &str) -> Markup {
    html! {
        input #filter type="search" name="q" value=(value) autocomplete="off" spellcheck="false"
            aria-label=(label) aria-keyshortcuts="/" placeholder=(placeholder);
    }
}

/// Returns the items of the wanted page, and links to its neighbours.
pub(super) fn paged<'a, T>(
    items: &'a [T],
    per_page: usize,
    listing: &Listing,
    address: impl Fn(Listing) -> Page,
) -> (&'a [T], Markup) {
    let last = items.len().saturating_sub(1) / per_page;
    let page = listing.page.min(last);
    let shown = items.chunks(per_page).nth(page).unwrap_or_default();
    let href = |page| address(Listing { page, filter: listing.filter.clone() }).href();
    let links = html! {
        @if last > 0 {
            nav.pages aria-label="Pages" {
                @if page > 0 { a href=(href(page - 1)) rel="prev" { "Previous" } }
                span.muted { "Rows " (page * per_page + 1) " to " (page * per_page + shown.len()) " of " (items.len()) }
                @if page < last { a href=(href(page + 1)) rel="next" { "Next" } }
            }
        }
    };
    (shown, links)
}
