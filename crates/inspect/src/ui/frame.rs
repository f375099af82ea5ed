//! The pages' addresses, what surrounds each of them, and the parts that they share.

use std::fmt::Debug;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, Render, html};

use crate::{
    overview::{Tally, Tone},
    words,
};

/// Up to this many clusters are drawn with their names, and more as squares.
pub(super) const MAX_NAMED: usize = 60;

#[derive(Debug, PartialEq)]
pub(super) enum Page {
    Fleet {
        filter: String,
    },
    Cluster(String),
    Rollouts,
    /// With `NAMESPACE/NAME`, like a Placement.
    Rollout(String),
    Placements,
    Placement(String),
}

impl Page {
    pub(super) fn parse(query: &str) -> Self {
        let (name, value) = form_urlencoded::parse(query.as_bytes()).next().unwrap_or_default();
        match &*name {
            "cluster" => Self::Cluster(value.into()),
            "rollouts" => Self::Rollouts,
            "rollout" => Self::Rollout(value.into()),
            "placements" => Self::Placements,
            "placement" => Self::Placement(value.into()),
            _ => Self::Fleet { filter: value.into() },
        }
    }

    pub(super) fn href(&self) -> String {
        let (name, value) = match self {
            Self::Fleet { filter } => ("q", &**filter),
            Self::Cluster(name) => ("cluster", &**name),
            Self::Rollouts => ("rollouts", ""),
            Self::Rollout(path) => ("rollout", &**path),
            Self::Placements => ("placements", ""),
            Self::Placement(path) => ("placement", &**path),
        };
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish()
        )
    }

    /// The part of the menu that it is under, and its own name.
    fn place(&self) -> (&'static str, &str) {
        match self {
            Self::Fleet { .. } => ("Fleet", "Fleet"),
            Self::Cluster(name) => ("Fleet", name),
            Self::Rollouts => ("Rollouts", "Rollouts"),
            Self::Rollout(path) => ("Rollouts", path),
            Self::Placements => ("Placements", "Placements"),
            Self::Placement(path) => ("Placements", path),
        }
    }
}

pub(super) fn around(
    page: &Page,
    hub: &str,
    loss: Option<(Timestamp, String)>,
    contents: Markup,
) -> Markup {
    let (section, title) = page.place();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Towline" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="live.js" {}
            }
            body {
                header {
                    span.brand { img src="icon.svg" alt=""; "Towline" }
                    nav aria-label="Sections" {
                        @for item in [Page::Fleet { filter: String::new() }, Page::Rollouts, Page::Placements] {
                            a href=(item.href()) aria-current=[(item.place().0 == section).then_some("page")] { (item.place().0) }
                        }
                    }
                    span.address title=(hub) { (hub) }
                    button #theme type="button" { "Light / dark" }
                }
                p #gone .banner role="alert" hidden {
                    strong { "This page has lost towline ui." }
                    " What it shows is out of date. Start the command again, and open the new address."
                }
                main {
                    div role="alert" {
                        @if let Some((since, cause)) = &loss {
                            p #lost .banner {
                                strong { "Lost the hub at " (format!("{since:.0}")) "." }
                                " This is what was known then. It is being tried again: " (cause)
                            }
                        }
                    }
                    div.contents.outdated[loss.is_some()] { (contents) }
                }
            }
        }
    }
}

/// As a class of the style sheet.
impl Render for Tone {
    fn render_to(&self, text: &mut String) {
        text.push_str(&format!("{self:?}").to_lowercase());
    }
}

pub(super) fn badge(tone: Tone, word: impl Render) -> Markup {
    html! { span class={ "badge " (tone) } { (word) } }
}

pub(super) fn ago(since: Option<Timestamp>, now: Timestamp) -> Markup {
    html! { time datetime=[since] title=[since.map(|time| format!("{time:.0}"))] { (words::age(since, now)) } }
}

pub(super) fn missing(what: &str, name: &str) -> Markup {
    html! { section.card { p.empty { "The hub has no " (what) " " bdi { (name) } "." } } }
}

/// Each state's share as a bar, and its count in words.
pub(super) fn shares<S: Copy + Debug>(tally: &Tally<S>, tone: fn(S) -> Tone) -> Markup {
    let total: usize = tally.values().sum();
    let parts = tally.iter().scan(0, |start, (state, count)| {
        Some((std::mem::replace(start, *start + count), *count, tone(*state)))
    });
    html! {
        svg.bar viewBox={ "0 0 " (total.max(1)) " 1" } preserveAspectRatio="none" aria-hidden="true" {
            @for (start, count, tone) in parts { rect class=(tone) x=(start) width=(count) height="1" {} }
        }
        (counts(tally, tone))
    }
}

pub(super) fn counts<S: Copy + Debug>(tally: &Tally<S>, tone: fn(S) -> Tone) -> Markup {
    html! {
        p.counts {
            @for (state, count) in tally { span class={ "mark " (tone(*state)) } { (count) " " (format!("{state:?}").to_lowercase()) } " " }
            @if tally.is_empty() { "none" }
        }
    }
}

/// Each is a name, a tone and its state in words. Tab stops at the first, and arrows reach the others.
pub(super) fn grid<'a>(
    clusters: impl Iterator<Item = (&'a str, Tone, String)>,
    with_names: bool,
) -> Markup {
    html! {
        div.grid.named[with_names] {
            @for (index, (name, tone, state)) in clusters.enumerate() {
                a class={ "mark " (tone) } href=(Page::Cluster(name.into()).href()) title={ (name) ": " (state) }
                    aria-label={ (name) ": " (state) } tabindex=[(index > 0).then_some(-1)] { @if with_names { (name) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_its_address() {
        let page = Page::Cluster("a&b=c #d/\"<e>".into());
        assert_eq!(Page::parse(page.href().trim_start_matches('?')), page);
    }
}
