//! The frame around every page: the menu, and what the page cannot know.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};

use super::{address::Page, context::Context};
use crate::{
    overview::{Gap, HubOutage, Unread},
    words::quoted,
};

/// The part of a page that changes. `kinds` are the plurals of those that it is drawn from.
pub(super) fn body(context: Context<'_>, kinds: &[&str], contents: &Markup) -> Markup {
    let outage = &context.view.outage;
    html! {
        div.banners role="alert" {
            @if let Some(HubOutage { since, cause }) = outage {
                p #lost .banner {
                    strong { "Lost the hub at " (format!("{since:.0}")) "." }
                    " This is what was known then, so no cluster's silence says anything of its route."
                    " It is being tried again: " (cause)
                }
            }
        }
        div.contents.outdated[outage.is_some()] { (unread(context, kinds)) (contents) }
    }
}

fn unread(context: Context<'_>, kinds: &[&str]) -> Markup {
    let relevant = context.view.unread.iter().filter(|unread| kinds.contains(&&*unread.plural));
    let (forbidden, failing): (Vec<&Unread>, Vec<_>) = relevant.partition(|it| it.is_forbidden);
    let forbidden: Vec<_> = forbidden.iter().map(|unread| &*unread.plural).collect();
    let forbidden_rollouts = context.view.gap(&["manifestworkreplicasets"]) == Some(Gap::Forbidden);
    let may_see_more = context.options.namespace.is_none() && forbidden_rollouts;
    html! {
        @if !forbidden.is_empty() || !failing.is_empty() {
            div #unread .note.quiet {
                @if !forbidden.is_empty() {
                    p { "You may not read these on the hub, so this page leaves them out: " (forbidden.join(", ")) "." }
                }
                @for Unread { plural, error, .. } in failing {
                    p { "The hub's " (plural) " are missing or out of date: " (error) }
                }
                @if may_see_more {
                    p { "If you work in one namespace, start the dashboard for it: " code { "towline ui -n NAMESPACE" } }
                }
            }
        }
    }
}

/// `digest` is that of `body`, and lets the script ask only for a change.
pub(super) fn document(
    context: Context<'_>,
    page: &Page,
    hub: &str,
    body: &Markup,
    digest: &str,
) -> Markup {
    let namespace = context.options.namespace.as_deref();
    let scope = namespace.map(|name| format!(" -n {}", quoted(name))).unwrap_or_default();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title()) " · Towline" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="live.js" {}
            }
            body data-now=(Timestamp::now().as_millisecond()) {
                header {
                    a.skip href="#main" { "Skip to the contents" }
                    span.brand { img src="icon.svg" alt=""; "Towline" }
                    nav aria-label="Sections" {
                        @for item in Page::menu() {
                            a href=(item.href()) aria-current=[(item.section() == page.section()).then_some("page")] { (item.section()) }
                        }
                    }
                    span.address title=(hub) { @if let Some(name) = namespace { b { (name) } " on " } (hub) }
                    button #share type="button" data-command={ "towline ui" (scope) " --view" }
                        title="Copy a command that opens this view for someone else" { "Share" }
                    button #theme type="button" { "Light / dark" }
                    span #announcement role="status" {}
                }
                div #gone .banner role="alert" hidden {
                    strong { "This page has lost towline ui." }
                    " What it shows is out of date. Start the command again, and open the new address."
                }
                main #main data-digest=(digest) { (body) }
            }
        }
    }
}
