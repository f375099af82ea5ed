//! What every page is drawn from.

use maud::{Markup, Render, html};

use super::{
    lookups::{Lookup, Refusal},
    options::Options,
    readings::Readings,
    views::Views,
    widgets::empty,
};
use crate::{
    overview::{Advice, View},
    words::quoted,
};

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) view: &'a View,
    pub(super) views: &'a Views,
    pub(super) readings: &'a Readings,
    pub(super) options: &'a Options,
}

impl Context<'_> {
    /// A command for the hub. It gets the dashboard's own kubeconfig and context, so that it cannot
    /// reach another hub. Its words must be quoted already.
    pub(super) fn command(self, command: &str) -> Markup {
        let flags = self.options.connection_flags.iter().map(|flag| quoted(flag));
        let (program, arguments) = command.split_once(' ').unwrap_or((command, ""));
        let words: Vec<_> = [program.into()].into_iter().chain(flags).collect();
        copyable(&format!("{} {arguments}", words.join(" ")))
    }

    /// Words that end in a command, as a trouble has them.
    pub(super) fn advice(self, text: &str) -> Markup {
        let Advice { words, command, is_for_a_cluster } = Advice::read(text);
        html! {
            @if !words.is_empty() { span { (words) } }
            @if is_for_a_cluster { (copyable(command)) } @else if !command.is_empty() { (self.command(command)) }
        }
    }

    /// Stands in for an empty list. `claim` is made only if all these kinds could be read.
    pub(super) fn none_of(self, plurals: &[&str], claim: impl Render) -> Markup {
        match self.view.gap(plurals) {
            Some(gap) => empty(format!("They are {gap}.")),
            None => empty(claim),
        }
    }

    /// Draws the result of a read, or says why there is none. `what` follows "Reading".
    pub(super) fn looked_up<T>(
        self,
        what: &str,
        lookup: &Lookup<T>,
        draw: impl FnOnce(&T) -> Markup,
    ) -> Markup {
        match lookup.as_deref() {
            Some(Ok(value)) => draw(value),
            _ if self.view.outage.is_some() => {
                html! { p.empty { "Reading " (what) " needs the hub, which is lost." } }
            }
            Some(Err(refusal)) => refused(what, refusal),
            None => html! { p.empty { "Reading " (what) "…" } },
        }
    }
}

pub(super) fn refused(what: &str, Refusal { message, advice }: &Refusal) -> Markup {
    html! {
        div.note.warning {
            p { "Reading " (what) " has failed: " span.message { (message) } }
            @for line in advice.iter().flat_map(|advice| advice.lines()).map(str::trim) {
                @if line.starts_with("kubectl ") { (copyable(line)) } @else { p { (line) } }
            }
        }
    }
}

/// A command as it is, with a button that copies it.
pub(super) fn copyable(command: &str) -> Markup {
    html! {
        span.command {
            code { (command) }
            button.copy type="button" aria-label={ "Copy " (command) } { "Copy" }
        }
    }
}
