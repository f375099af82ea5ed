//! `addon create`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Client;
use serde_json::{Value, json};
use towline_api::{addon_template::AddOnTemplate, names, placement::Placement};
use towline_control::{Key, Objects, Step, json};
use towline_hub::{
    addon::{Definition, check_template},
    admin::addon::{NewAddOn, clusters_outside, default_template},
};

use crate::{
    documents, flags,
    output::{note, print_yaml, say},
    status::explained,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The add-on's name
    #[arg(value_name = "NAME", value_parser = flags::namespace)]
    name: String,
    /// A file or a folder of manifests, which may use {{CLUSTER_NAME}} and other variables. `-` is standard input
    #[arg(long, short, value_name = "FILE", required = true, value_delimiter = ',')]
    filename: Vec<PathBuf>,
    /// The AddOnTemplate is called NAME-VERSION
    #[arg(long, default_value = "0.0.1")]
    version: String,
    /// Change an add-on that exists. It keeps its other configs, and its Placements
    #[arg(long)]
    overwrite: bool,
    /// Give its pods a kubeconfig for the hub. A new version keeps that, and its role, unless this is false
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    hub_registration: Option<bool>,
    /// Also bind it to this ClusterRole, in its cluster's namespace on the hub
    #[arg(long, value_name = "ROLE")]
    cluster_role_bind: Option<String>,
    /// Labels for the ClusterManagementAddOn and the AddOnTemplate
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = flags::label)]
    labels: Vec<(String, String)>,
    /// Install it on the clusters that this Placement selects
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = placement)]
    placement_ref: Option<Key>,
    /// Print the two objects as YAML, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn placement(text: &str) -> Result<Key, &'static str> {
    match text.split_once('/') {
        Some((namespace, name))
            if names::is_dns_label(namespace) && names::is_dns_subdomain(name) =>
        {
            Ok(Key::new(namespace, name))
        }
        _ => Err("expected NAMESPACE/NAME"),
    }
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let files = self.filename.iter().map(|path| documents::read_complete(path));
        let new = NewAddOn {
            name: self.name,
            version: self.version,
            manifests: files.collect::<Result<Vec<_>>>()?.concat(),
            labels: self.labels.into_iter().collect(),
            registers: self.hub_registration,
            cluster_role: self.cluster_role_bind,
            placement: self.placement_ref,
        };
        let name = &new.name;
        let template_name = new.template_name();
        ensure!(
            names::is_dns_subdomain(&template_name),
            "--version must be lower-case letters, digits, '.' and '-'"
        );
        let templates = Objects::of::<AddOnTemplate>(client);
        let definitions = Objects::of::<Definition>(client);
        let stored = read(&definitions, &Key::global(name)).await?;
        let last = match stored.as_ref().and_then(default_template) {
            Some(last) => read(&templates, &Key::global(&last)).await?,
            None => None,
        };
        let template = new.template(&last.unwrap_or_default())?;
        let unset = check_template(name, &template.spec)
            .context("the add-on cannot be rendered, so nothing has been changed")?;
        for variable in unset {
            let remedy = if variable == "HUB_KUBECONFIG" {
                "you pass --hub-registration"
            } else {
                "an AddOnDeploymentConfig sets it"
            };
            note(&format!("Warning: {{{{{variable}}}}} is empty unless {remedy}."));
        }
        if let Some(role) = &new.cluster_role
            && let Ok(None) = Objects::of::<ClusterRole>(client).get(&Key::global(role)).await
        {
            note(&format!(
                "Warning: the hub has no ClusterRole {role}. The add-on fails until it has."
            ));
        }
        let stored_template = read(&templates, &Key::global(&template_name)).await?;
        let definition = new.definition(stored.as_ref());
        if self.dry_run {
            return print_yaml([json!(template), json::without_server_fields(definition)]);
        }
        ensure!(
            self.overwrite || stored.is_none(),
            "add-on {name} exists. To change it, add --overwrite"
        );
        let is_same = |stored: &Value| json::covers(&stored["spec"], &json!(template.spec));
        ensure!(
            self.overwrite || stored_template.as_ref().is_none_or(is_same),
            "AddOnTemplate {template_name} exists with other contents. To replace it, add --overwrite"
        );
        if let Some(key) = &new.placement {
            let found = read(&Objects::of::<Placement>(client), key).await?;
            ensure!(found.is_some(), "there is no Placement {key}, so nothing has been changed");
            let is_manual = stored
                .as_ref()
                .is_some_and(|it| it["spec"]["installStrategy"]["type"] != "Placements");
            if is_manual && let Some(names) = clusters_outside(client, name, key).await? {
                bail!(
                    "Placement {key} does not select {names}, which would lose the add-on. Disable it there first"
                );
            }
        }

        // The template comes first, so that the add-on never names one that is missing.
        let mut template = json!(template);
        if let Some(mut stored) = stored_template.clone() {
            stored["spec"] = template["spec"].take();
            json::map_at(&mut stored, &["metadata", "labels"])
                .append(json::map_at(&mut template, &["metadata", "labels"]));
            template = stored;
        }
        write(&templates, &template, stored_template.as_ref()).await?;
        write(&definitions, &definition, stored.as_ref()).await?;
        if definition["spec"]["installStrategy"]["type"] == "Placements" || stored.is_some() {
            say!("To follow its rollout, run: towline rollout status addon/{name}")
        } else {
            say!("To install it, run: towline addon enable {name} --clusters NAME")
        }
    }
}

async fn read(objects: &Objects, key: &Key) -> Result<Option<Value>> {
    explained(objects.get(key).await.step(format_args!("read {} {key}", objects.plural())))
}

/// A change is a patch, since the hub writes the status all the time.
async fn write(objects: &Objects, object: &Value, stored: Option<&Value>) -> Result<()> {
    let key = Key::of_json(object);
    let title = format!("{} {key}", object["kind"].as_str().unwrap_or_default());
    let step = format!("write {title}");
    let Some(stored) = stored else {
        objects.create(object).await.step(step)?;
        return say!("{title} is created.");
    };
    let written = objects.merge(&key, &json::merge_patch(stored, object)).await.step(step)?;
    let is_changed = written["metadata"]["generation"] != stored["metadata"]["generation"];
    say!("{title} is {}.", if is_changed { "updated" } else { "unchanged" })
}
