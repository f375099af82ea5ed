use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use kube::Client;
use serde_json::json;
use towline_api::application::{BundleReference, StandIn};
use towline_connect::Selection;
use towline_control::Key;
use towline_hub::admin::application::{self, Release, Written};
use towline_inspect::{
    diff::{self, Apply},
    words::count,
};

use super::{input::Input, request::RequestFlags, waiting};
use crate::{
    confirm,
    flags::{self, Report},
    output::{note, print_yaml, say, unless_closed},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application's name
    #[arg(value_parser = flags::namespace)]
    name: String,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// The namespace on the clusters for objects that name none [default: the last one, or else --namespace]
    #[arg(long, value_name = "NAME", value_parser = flags::namespace)]
    target_namespace: Option<String>,
    /// Follow the rollout. The exit code is 1 if it stops or ends with failures, and 3 after --timeout
    #[arg(long, conflicts_with = "diff")]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::timeout, requires = "wait")]
    timeout: Duration,
    /// Show what would change on which clusters, and change nothing. The exit code is 1 if anything would
    #[arg(long, conflicts_with = "dry_run")]
    diff: bool,
    /// Print the objects for the hub, and read no cluster
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, leave out the hub's Namespace and its cluster set bindings
    #[arg(long, requires = "dry_run")]
    skip_namespace: bool,
    /// Make a new revision in which every hook runs again, even those that have failed at installation
    #[arg(long, conflicts_with = "dry_run")]
    rerun_hooks: bool,
    /// Don't ask before deleting a Namespace, CRD or volume claim, leaving a cluster, or binding a set that other applications would spread to
    #[arg(long, short)]
    yes: bool,
    /// json prints one object at the end
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Report,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    request: RequestFlags,
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<ExitCode> {
        if self.dry_run {
            self.print_objects(selection)?;
            return Ok(ExitCode::SUCCESS);
        }
        let access = selection.load()?;
        let client = &access.link().client();
        let key = Key::new(self.namespace.or_that_of(&access), &self.name);
        self.request.check_names(client).await?;
        let stored = application::read_rollout(client, &key).await?;
        if stored.is_none() {
            for other in application::namesakes(client, &key).await {
                note(&format!(
                    "Warning: Namespace {} has no {} yet, but {} has. To update that one, pass -n {2}.",
                    key.namespace, key.name, other.namespace
                ));
            }
        }
        let last = stored
            .as_ref()
            .and_then(|stored| BundleReference::of(&stored.spec.manifest_work_template)?.ok());
        let mut content =
            self.input.read(&key.name, &self.target_namespace(&key, last.as_ref()))?;
        content.reruns = last.map_or(0, |last| last.reruns).saturating_add(self.rerun_hooks.into());
        ensure!(
            !self.rerun_hooks || content.has_hook_jobs(),
            "{} has no hook to run again",
            key.name
        );
        warn(&content.warnings);
        let release =
            Release::following(client, &key, stored, &self.request.to_request(), content).await?;
        warn(&release.check(client).await?);
        if self.diff {
            let review = diff::review(
                client,
                release.objects_to_compare(),
                &key.namespace,
                Apply::ServerSide,
            )
            .await?;
            return crate::diff::report(&review, self.output);
        }
        confirm::warnings(&release.losses(client).await, self.yes)?;
        let written = release.write(client).await?;
        warn(&written.warnings);
        for set in &release.sets_to_bind {
            note(&format!("Cluster set {set} is now bound to namespace {}.", key.namespace));
        }
        self.report(client, &key, written, &release.packed.reference).await
    }

    /// A later `apply` that forgot the flag would otherwise move every object.
    fn target_namespace(&self, key: &Key, last: Option<&BundleReference>) -> String {
        let last = last.map(|last| last.target_namespace.clone()).filter(|name| !name.is_empty());
        self.target_namespace.clone().or(last).unwrap_or_else(|| key.namespace.clone())
    }

    fn print_objects(&self, selection: &Selection) -> Result<()> {
        // It must work where there is no kubeconfig, as in a pipeline that only commits to Git.
        let access = selection.load().ok();
        let key = Key::new(self.namespace.or_that_of_any(access.as_ref()), &self.name);
        let content = self.input.read(&key.name, &self.target_namespace(&key, None))?;
        warn(&content.warnings);
        let mut release = Release::from_scratch(&key, &self.request.to_request(), content)?;
        if self.skip_namespace {
            release.leave_out_namespace();
        }
        for set in &release.sets_to_bind {
            note(&format!(
                "Note: The output binds cluster set {set} to namespace {}. Whoever may write rollouts there can then use its clusters.",
                key.namespace
            ));
        }
        if !release.packed.secrets.is_empty() {
            let secrets = count(release.packed.secrets.len(), "Secret");
            note(&format!(
                "Warning: The output holds the data of {secrets}. A change of that data reaches all clusters at once, and undo does not bring it back. Keep it out of Git, and use the annotation towline.dev/data-from."
            ));
        }
        match self.output {
            Report::Text => print_yaml(release.objects()),
            Report::Json => say!(
                "{:#}",
                json!({ "apiVersion": "v1", "kind": "List", "items": release.objects() })
            ),
        }
    }

    async fn report(
        &self,
        client: &Client,
        key: &Key,
        written: Written,
        reference: &BundleReference,
    ) -> Result<ExitCode> {
        let Key { namespace, name } = key;
        let change = match (written.is_new, written.is_changed) {
            (true, _) => "created",
            (_, true) => "updated",
            _ => "unchanged",
        };
        if self.output == Report::Text {
            unless_closed(say!(
                "{name} is {change}, with {}.",
                count(reference.objects, "object")
            ))?;
        }
        if written.rollout.is_paused() {
            note(&format!(
                "Warning: {name} is paused, so no cluster gets an update. To go on, run: towline rollout resume {name} -n {namespace}"
            ));
        }
        let mut result = json!({ "name": name, "namespace": namespace, "change": change, "objects": reference.objects, "bundle": reference.bundle });
        let mut code = ExitCode::SUCCESS;
        if self.wait {
            let ended = waiting::wait(client, written.rollout, self.timeout, self.output).await?;
            code = ended.exit_code();
            result["rollout"] = ended.to_json();
        } else if written.is_changed && self.output == Report::Text {
            note(&format!(
                "To follow its rollout, run: towline rollout status {name} -n {namespace}"
            ));
        }
        if self.output == Report::Json {
            unless_closed(say!("{result:#}"))?;
        }
        Ok(code)
    }
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        note(&format!("Warning: {warning}"));
    }
}
