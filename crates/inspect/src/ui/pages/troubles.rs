//! A list of troubles, each with the command that mends or explains it.

use maud::{Markup, html};
use towline_control::json::sha256_hex;

use super::application::undo;
use crate::{
    overview::{Subject, Tone, Trouble},
    ui::{
        address::{Page, key},
        context::Context,
        widgets::{age, cluster_links},
    },
    words::count,
};

const OPEN_TROUBLES: usize = 8;
const MAX_TROUBLES: usize = 200;

pub(super) fn list(context: Context<'_>, troubles: &[&Trouble]) -> Markup {
    let (first, more) = troubles.split_at(troubles.len().min(OPEN_TROUBLES));
    html! {
        @if !first.is_empty() { ul.troubles { @for trouble in first { (entry(context, trouble)) } } }
        @if !more.is_empty() {
            details #more-troubles {
                summary { (more.len()) " more" }
                ul.troubles { @for trouble in more.iter().take(MAX_TROUBLES) { (entry(context, trouble)) } }
                @if more.len() > MAX_TROUBLES { p.empty { "For the rest, run: " (context.command("towline status --all")) } }
            }
        }
    }
}

fn entry(context: Context<'_>, trouble: &Trouble) -> Markup {
    let severity = if trouble.severity == Tone::Bad { "Failure" } else { "Warning" };
    html! {
        li class={ "mark " (trouble.severity) } data-key=(format!("{:.12}", sha256_hex(&trouble.text))) {
            div {
                span.unseen { (severity) ": " }
                a.message href=[page(context, trouble).map(|page| page.href())] { (trouble.text) }
                div.advice {
                    (context.advice(&trouble.advice))
                    @if let Subject::Rollout(path) = &trouble.subject { (undo(context, &key(path)).unwrap_or_default()) }
                }
                @if let Subject::Clusters(names) = &trouble.subject && names.len() > 1 {
                    details {
                        summary { (count(names.len(), "cluster")) }
                        (cluster_links(names, |name| Page::Cluster(name.into())))
                    }
                }
            }
            (age(trouble.since))
        }
    }
}

fn page(context: Context<'_>, trouble: &Trouble) -> Option<Page> {
    let of_propagation = || {
        let object = context.view.propagation.iter().find(|object| match &trouble.subject {
            Subject::Binding(path) => object.binding.is_some() && object.key == key(path),
            _ => object.problem.as_ref().is_some_and(|problem| problem.text == trouble.text),
        })?;
        Some(Page::Propagated { kind: object.kind.clone(), key: object.key.clone() })
    };
    match &trouble.subject {
        Subject::Clusters(names) => {
            names.first().cloned().map(Page::Cluster).or_else(of_propagation)
        }
        Subject::Rollout(path) => Some(Page::Application(key(path))),
        Subject::Placement(path) => Some(Page::Placement(key(path))),
        Subject::Binding(_) => of_propagation(),
        Subject::Hub => None,
    }
}
