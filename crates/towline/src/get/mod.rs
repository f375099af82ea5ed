mod kind;
mod rows;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use kube::Client;
use serde_json::{Value, json};
use towline_api::cluster::ManagedCluster;
use towline_connect::Access;
use towline_control::{Cache, Key, Objects, Scope, json};
use towline_inspect::overview;

pub(crate) use self::kind::Kind;
use self::rows::Rows;
use crate::output::{Ledger, note, one_line, say, table};

/// Silence is no event, so `--watch` has to look for it.
const STATES_EVERY: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// clusters, works, rollouts, placements, sets, or any other of Towline's kinds. Also KIND/NAME
    kind: String,
    /// Only those with these names
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The namespace, which for works is their cluster [default: the context's; for works, all]
    #[arg(long, short, visible_alias = "cluster", value_name = "NAME")]
    namespace: Option<String>,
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Name,
}

impl Args {
    pub(crate) async fn run(mut self, access: &Access) -> Result<()> {
        let (word, name) = self
            .kind
            .split_once('/')
            .map_or((&*self.kind, None), |(word, name)| (word, Some(name.to_owned())));
        let (kind, client) = (Kind::named(word)?, access.link().client());
        self.names
            .extend(name.into_iter().chain(self.namespace.take_if(|_| kind.word == "clusters")));
        let namespace = match &self.namespace {
            _ if !kind.is_namespaced || self.all_namespaces => "",
            Some(namespace) => namespace,
            None if kind.word == "works" => "",
            None => access.namespace.as_deref().unwrap_or("default"),
        };
        let mut scope = Scope {
            labels: self.selector.clone().unwrap_or_default(),
            ..Scope::namespace(namespace)
        };
        if let [only] = &self.names[..] {
            scope.fields = Scope::named(&Key::global(only)).fields;
        }
        let mut items = list(&kind, &client, &scope).await?;
        items.retain(|item| self.is_wanted(item));
        if kind.word == "works" && items.is_empty() && !namespace.is_empty() && !self.watch {
            check_is_a_cluster(&client, namespace).await?;
        }
        let place = match (namespace, &*kind.word) {
            ("", _) => String::new(),
            (name, "works") => format!(" for a cluster named {name:?}"),
            (name, _) => format!(" in namespace {name}"),
        };
        for name in self.names.iter().filter(|_| !self.watch) {
            ensure!(
                items.iter().any(|item| json::metadata(item, "name") == name),
                "none of the {}{place} is named {name:?}",
                kind.word
            );
        }
        let rows = rows(&kind, &client, self.output == Format::Wide, namespace.is_empty()).await;
        let whole =
            |items| json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": items });
        match self.output {
            _ if self.watch => {
                self.follow(rows, &client, Cache::start_partial(kind.objects(&client), scope, Some))
                    .await
            }
            Format::Json => say!("{:#}", whole(items)),
            Format::Yaml => say!("{}", towline_connect::to_yaml(&whole(items))?.trim_end()),
            Format::Name => items.iter().try_for_each(|item| {
                say!("{}", one_line(&kind.qualified(json::metadata(item, "name"))))
            }),
            Format::Table | Format::Wide if items.is_empty() => {
                let matching = if self.selector.is_some() { " with those labels" } else { "" };
                note(&format!("There are no {}{place}{matching}.", kind.word));
                Ok(())
            }
            Format::Table | Format::Wide => say!("{}", rows.table(&items)),
        }
    }

    fn is_wanted(&self, item: &Value) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| json::metadata(item, "name") == name)
    }

    /// Through outages too, which the log reports.
    async fn follow(&self, mut rows: Rows<'_>, client: &Client, cache: Cache<Value>) -> Result<()> {
        cache.synced().await;
        let (sender, mut changes) = tokio::sync::mpsc::unbounded_channel();
        cache.on_change(move |_, old, new| {
            drop(sender.send((new.or(old).cloned().unwrap_or_default(), new.is_none())))
        });
        let (mut ledger, mut batch) = (Ledger::new(rows.header()), Vec::new());
        let is_judging =
            rows.states.is_some() && matches!(self.output, Format::Table | Format::Wide);
        let mut due = tokio::time::interval(STATES_EVERY);
        loop {
            tokio::select! {
                _ = changes.recv_many(&mut batch, usize::MAX) => {}
                _ = due.tick(), if is_judging => batch.extend(rejudge(&mut rows, client, &cache).await.map(|item| (item, false))),
            }
            let items = batch.drain(..).filter(|(item, _)| self.is_wanted(item));
            let lines: Vec<_> = match self.output {
                Format::Json => items.map(|(item, _)| format!("{item:#}")).collect(),
                Format::Yaml => items
                    .map(|(item, _)| {
                        Ok(format!("---\n{}", towline_connect::to_yaml(&item)?.trim_end()))
                    })
                    .collect::<Result<_>>()?,
                Format::Name => items
                    .map(|(item, _)| one_line(&rows.kind.qualified(json::metadata(&item, "name"))))
                    .collect(),
                Format::Table | Format::Wide => ledger.add(
                    items
                        .map(|(item, is_gone)| {
                            rows.of(&item)
                                .into_iter()
                                .chain(is_gone.then(|| "(deleted)".into()))
                                .collect()
                        })
                        .collect(),
                ),
            };
            lines.iter().try_for_each(|line| say!("{line}"))?;
        }
    }
}

/// A misspelt cluster must not look like one without works. Who may not read clusters isn't told.
async fn check_is_a_cluster(client: &Client, name: &str) -> Result<()> {
    let found = Objects::of::<ManagedCluster>(client).get(&Key::global(name)).await;
    ensure!(
        !matches!(found, Ok(None)),
        "there is no cluster {name:?}; `towline get clusters` lists them"
    );
    Ok(())
}

/// The objects whose rows change with their clusters' states.
async fn rejudge(
    rows: &mut Rows<'_>,
    client: &Client,
    cache: &Cache<Value>,
) -> impl Iterator<Item = Value> + use<> {
    let mut changed = Vec::new();
    if let Ok(new) = overview::states(client).await {
        let old = rows.states.replace(new.clone()).unwrap_or_default();
        cache.each(|key, item| {
            let cluster = if rows.kind.is_namespaced { &key.namespace } else { &key.name };
            changed.extend((old.get(cluster) != new.get(cluster)).then(|| item.clone()));
        });
    }
    changed.into_iter()
}

async fn list(kind: &Kind, client: &Client, scope: &Scope) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    let keep = |mut item| {
        json::map_at(&mut item, &["metadata"]).remove("managedFields");
        items.push(item);
    };
    match kind.objects(client).list(scope, keep).await {
        Err(error) if error.is_not_found() && ["clusters", "works"].contains(&&*kind.word) => {
            bail!("this cluster is not a hub: it serves no {}", kind.plural)
        }
        Err(error) if error.is_not_found() => bail!("this cluster serves no {}", kind.plural),
        listed => listed.with_context(|| format!("cannot list {}", kind.word)).map(|_| items),
    }
}

/// Works are listed even for someone who may not see the clusters.
async fn rows<'a>(
    kind: &'a Kind,
    client: &Client,
    is_wide: bool,
    has_namespaces: bool,
) -> Rows<'a> {
    let states = match &*kind.word {
        "clusters" | "works" => overview::states(client).await.ok(),
        _ => None,
    };
    Rows { kind, is_wide, has_namespaces: has_namespaces && kind.is_namespaced, states }
}

/// All of a kind, for other commands to show.
#[cfg(feature = "sandbox")]
pub(crate) async fn whole_table(word: &str, client: &Client) -> Result<String> {
    let kind = Kind::named(word)?;
    let items = list(&kind, client, &Scope::default()).await?;
    Ok(rows(&kind, client, false, true).await.table(&items))
}

impl Rows<'_> {
    fn table(&self, items: &[Value]) -> String {
        table(
            &self.header().iter().map(String::as_str).collect::<Vec<_>>(),
            items.iter().map(|item| self.of(item)),
        )
    }
}
