//! The flags that say where an application goes, and how fast.

use kube::Client;
use towline_api::{
    names,
    selector::{LabelSelector, SelectorError},
};
use towline_application::hub_objects::{Request, Selection};

use crate::{
    chosen::Chosen,
    flags::{self, Clusters},
    pace::Pace,
};

const WHERE: &str = "Where it goes (a later apply keeps what it leaves out, and '' empties a list)";
const PACE: &str = "Its pace (a later apply keeps what it leaves out)";

#[derive(clap::Args)]
pub(super) struct RequestFlags {
    /// Clusters by name, such as `edge1,edge2`, or by label, such as `env=prod,region in (eu,us)`
    #[arg(long, alias = "cluster", value_name = "NAMES|SELECTOR", value_parser = selection, group = "selection", help_heading = WHERE)]
    clusters: Option<Selection>,
    /// Clusters by label. Here a bare word is a label that they must have
    #[arg(long, short = 'l', value_name = "SELECTOR", group = "selection", help_heading = WHERE)]
    selector: Option<LabelSelector>,
    /// Every cluster that the namespace may use
    #[arg(long, group = "selection", help_heading = WHERE)]
    all_clusters: bool,
    /// The clusters that this Placement chooses
    #[arg(long, value_name = "NAME", group = "selection", value_parser = object_name, help_heading = WHERE)]
    placement: Option<String>,
    /// Only clusters of this set, which is bound to the namespace if need be. It repeats
    #[arg(long, value_name = "NAME", conflicts_with = "placement", value_delimiter = ',', value_parser = name_or_nothing, help_heading = WHERE)]
    clusterset: Option<Vec<String>>,
    /// On each cluster, wait until this application is healthy there. It repeats
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name_or_nothing, help_heading = WHERE)]
    depends_on: Option<Vec<String>>,
    /// Apply this OverridePolicy's rules, cluster by cluster. It repeats
    #[arg(long = "override", value_name = "NAME", value_delimiter = ',', value_parser = name_or_nothing, help_heading = WHERE)]
    overrides: Option<Vec<String>>,
    /// Clusters that go first and must all succeed; with --placement, one of its groups. It repeats, in order
    #[arg(long, value_name = "SELECTOR", help_heading = PACE)]
    canary: Option<Vec<String>>,
    #[command(flatten, next_help_heading = PACE)]
    pace: Pace,
}

fn selection(text: &str) -> Result<Selection, SelectorError> {
    Ok(match flags::clusters(text)? {
        Clusters::Names(mut names) => {
            names.sort();
            names.dedup();
            Selection::Names(names)
        }
        Clusters::Selector(selector) => Selection::Clusters(selector.parse()?),
    })
}

impl RequestFlags {
    /// Fails if a cluster's name is unknown, since a typo would take the application off that cluster.
    pub(super) async fn check_names(&self, hub: &Client) -> anyhow::Result<()> {
        if let Some(Selection::Names(names)) = &self.clusters {
            Chosen::by(Clusters::Names(names.clone())).members(hub).await?;
        }
        Ok(())
    }

    pub(super) fn to_request(&self) -> Request {
        let list = |given: &Option<Vec<String>>| {
            given
                .as_ref()
                .map(|words| words.iter().filter(|word| !word.is_empty()).cloned().collect())
        };
        let selector = self.selector.clone().or(self.all_clusters.then(LabelSelector::default));
        let mut request = Request::default();
        request.selection = self
            .clusters
            .clone()
            .or(selector.map(Selection::Clusters))
            .or(self.placement.clone().map(Selection::Placement));
        request.cluster_sets = list(&self.clusterset);
        request.canaries = list(&self.canary);
        self.pace.add_to(&mut request);
        request.depends_on = list(&self.depends_on);
        request.overrides = list(&self.overrides);
        request
    }
}

fn object_name(text: &str) -> Result<String, &'static str> {
    if !names::is_dns_subdomain(text) {
        return Err("expected lower-case letters, digits, hyphens and dots");
    }
    Ok(text.to_owned())
}

fn name_or_nothing(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Ok(String::new()) } else { object_name(text) }
}
