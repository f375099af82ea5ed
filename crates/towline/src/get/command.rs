//! The flags of `get`, and which objects they select.

use anyhow::{Result, ensure};
use kube::Client;
use serde_json::Value;
use towline_api::{application::APPLICATION_LABEL, cluster::ManagedCluster};
use towline_connect::Access;
use towline_control::{Key, Objects, Scope, json};

use super::{
    Kind,
    list::list,
    printer::{Format, Printer},
    watch::watch,
};
use crate::output::note;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// apps, clusters, works, rollouts, placements, sets, or any other of Towline's kinds. Also KIND/NAME
    kind: String,
    /// Only those with these names
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The namespace, which for works is their cluster [default: the context's; for works, all]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// The same as --namespace, for the kinds that are kept in a cluster's namespace
    #[arg(long, value_name = "NAME", conflicts_with_all = ["namespace", "all_namespaces"])]
    cluster: Option<String>,
    /// Those of every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only those whose labels match, such as `ring=canary,zone!=a`
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// Go on to print each change
    #[arg(long, short)]
    watch: bool,
    /// json and yaml print a Kubernetes list, or with --watch, each object
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

impl Args {
    pub(crate) async fn run(mut self, access: &Access) -> Result<()> {
        let kind = self.resolve_kind()?;
        let client = access.link().client();
        let namespace = self.namespace(&kind, access);
        let scope = self.scope(&kind, namespace);
        // A watch lists first too, so that a missing kind or right is an error and not a long wait.
        let mut items = list(&kind, &client, &scope).await?;
        items.retain(|item| self.is_wanted(item));
        if !self.watch {
            self.check_found(&kind, &client, namespace, &items).await?;
        }
        let mut printer = Printer::new(&kind, &client, self.output, namespace.is_empty()).await;
        if self.watch {
            return watch(&mut printer, &client, scope, |item| self.is_wanted(item)).await;
        }
        if items.is_empty() && self.output.is_table() {
            let matching = if self.selector.is_some() { " with those labels" } else { "" };
            note(&format!("There are no {}{}{matching}.", kind.word, place(&kind, namespace)));
            return Ok(());
        }
        printer.print_list(items)
    }

    /// Finds the kind. The name in `KIND/NAME`, and for clusters that in `--cluster`, joins the
    /// other names.
    fn resolve_kind(&mut self) -> Result<Kind> {
        let mut word = self.kind.as_str();
        if let Some((before, name)) = word.split_once('/') {
            word = before;
            self.names.push(name.to_owned());
        }
        let kind = Kind::named(word)?;
        if let Some(cluster) = self.cluster.take() {
            ensure!(
                kind.word != "apps",
                "applications are not listed by cluster. For those of one, run: towline explain cluster {cluster}"
            );
            self.namespace = Some(cluster);
        }
        if kind.word == "clusters"
            && let Some(cluster) = self.namespace.take()
        {
            self.names.push(cluster);
        }
        Ok(kind)
    }

    /// The namespace to look in, or "" for all.
    fn namespace<'a>(&'a self, kind: &Kind, access: &'a Access) -> &'a str {
        if !kind.is_namespaced || self.all_namespaces {
            return "";
        }
        match &self.namespace {
            Some(namespace) => namespace,
            None if kind.word == "works" => "",
            None => access.namespace.as_deref().unwrap_or("default"),
        }
    }

    fn scope(&self, kind: &Kind, namespace: &str) -> Scope {
        let own = (kind.word == "apps").then_some(APPLICATION_LABEL);
        let labels = own
            .into_iter()
            .chain(self.selector.as_deref().filter(|it| !it.is_empty()))
            .collect::<Vec<_>>()
            .join(",");
        let mut scope = Scope { labels, ..Scope::namespace(namespace) };
        // A field selector can match only one name.
        if let [only] = &self.names[..] {
            scope.fields = Scope::named(&Key::global(only)).fields;
        }
        scope
    }

    fn is_wanted(&self, item: &Value) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| json::metadata(item, "name") == name)
    }

    /// Fails if an object or a cluster that was named does not exist.
    async fn check_found(
        &self,
        kind: &Kind,
        client: &Client,
        namespace: &str,
        items: &[Value],
    ) -> Result<()> {
        if kind.word == "works" && items.is_empty() && !namespace.is_empty() {
            check_is_a_cluster(client, namespace).await?;
        }
        for name in &self.names {
            let is_found = items.iter().any(|item| json::metadata(item, "name") == name);
            ensure!(
                is_found,
                "none of the {}{} is named {name:?}",
                kind.word,
                place(kind, namespace)
            );
        }
        Ok(())
    }
}

/// Where the objects were looked for, as part of a message.
fn place(kind: &Kind, namespace: &str) -> String {
    if namespace.is_empty() {
        String::new()
    } else if kind.word == "works" {
        format!(" for a cluster named {namespace:?}")
    } else {
        format!(" in namespace {namespace}")
    }
}

/// A misspelt cluster must not look like one without works. The check passes for someone who
/// may not read clusters.
async fn check_is_a_cluster(client: &Client, name: &str) -> Result<()> {
    let found = Objects::of::<ManagedCluster>(client).get(&Key::global(name)).await;
    ensure!(
        !matches!(found, Ok(None)),
        "there is no cluster {name:?}; `towline get clusters` lists them"
    );
    Ok(())
}
