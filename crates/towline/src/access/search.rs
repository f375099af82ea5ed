//! `search`, which lists a kind across the fleet.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use towline_api::access::ALL_CLUSTERS;
use towline_connect::Access;
use towline_control::discovery::Served;
use towline_inspect::member::{
    gate,
    search::{Filter, Fleet},
};

use super::{
    clusters::{explained, known},
    search_printer::Printer,
};
use crate::{
    flags::{self, Clusters},
    get::Format,
    output::{note, one_line, unless_closed},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One kind, such as pods, deploy, certificates.cert-manager.io or certificates.v1.cert-manager.io
    #[arg(value_name = "KIND")]
    kind: String,
    /// Only the objects of this name
    #[arg(value_name = "NAME")]
    name: Option<String>,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// Look in every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only the objects with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = crate::flags::selector)]
    selector: Option<String>,
    /// Only the objects with these fields, such as `status.phase!=Running`
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// Only these clusters, by name or by label [default: all that you may reach]
    #[arg(long, alias = "cluster", value_name = "NAMES|SELECTOR", value_parser = flags::clusters)]
    clusters: Option<Clusters>,
    /// Every cluster that you may reach, which is the default
    #[arg(long = "all-clusters", conflicts_with = "clusters")]
    _all_clusters: bool,
    /// In json and yaml, each object has its cluster in the annotation resource.karmada.io/cached-from-cluster
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        let hub = &access.link().client();
        let fleet = match &self.clusters {
            Some(Clusters::Names(names)) => Fleet::new(hub, "", &known(hub, names).await?),
            Some(Clusters::Selector(selector)) => Fleet::new(hub, selector, &[]),
            None => Fleet::new(hub, "", &[]),
        };
        let (word, name) = match self.kind.split_once('/') {
            Some((word, name)) if self.name.is_none() => (word, Some(name.to_owned())),
            _ => (&*self.kind, self.name.clone()),
        };
        ensure!(word != "all" && !word.contains(','), "search takes one kind at a time");
        let kind = explained(hub, ALL_CLUSTERS, fleet.kind(word).await)
            .await?
            .with_context(|| unknown_kind(word))?;
        let filter = Filter {
            namespace: if self.all_namespaces { "" } else { self.namespace.or_that_of(access) }
                .into(),
            name,
            labels: self.selector.unwrap_or_default(),
            fields: self.field_selector.unwrap_or_default(),
            as_table: self.output.is_table(),
        };
        let mut printer = Printer::new(&kind, self.output, self.all_namespaces);
        let mut gaps = Vec::new();
        let mut token = String::new();
        loop {
            let page =
                explained(hub, ALL_CLUSTERS, fleet.page(&kind, &filter, &token).await).await?;
            printer.add(&page.columns, page.entries)?;
            gaps.extend(page.gaps);
            token = page.next;
            if token.is_empty() {
                break;
            }
        }
        if printer.is_empty() && self.output.is_table() {
            note(&nothing_found(&kind, &filter, !gaps.is_empty()));
        }
        unless_closed(printer.finish())?;
        for gap in &gaps {
            note(&format!("warning: {}", one_line(gap)));
        }
        if let Some(advice) = gate::advise(hub, ALL_CLUSTERS, &gaps.join("\n")).await {
            note(&advice);
        }
        Ok(if gaps.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn nothing_found(kind: &Served, filter: &Filter, has_gaps: bool) -> String {
    let mut text = format!("No {}", kind.plural);
    text.extend(filter.name.as_ref().map(|name| format!(" named {name}")));
    text += " were found";
    if kind.is_namespaced && !filter.namespace.is_empty() {
        text += &format!(" in namespace {}", filter.namespace);
    }
    text + if has_gaps { ", but not every cluster was searched." } else { "." }
}

fn unknown_kind(word: &str) -> String {
    if word.contains('.') {
        return format!("no cluster has the kind {word:?}");
    }
    format!(
        "the first cluster that answers has no kind {word:?}. If only others have it, give its group too, as in certificates.cert-manager.io"
    )
}
