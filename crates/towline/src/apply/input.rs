//! Reads an application's objects from files, kustomizations and a chart.

use std::{collections::BTreeMap, ops::ControlFlow, path::PathBuf, process::Stdio};

use anyhow::{Result, anyhow, ensure};
use towline_application::import::{Content, Importer};

use super::{
    files,
    programs::{self, Helm},
    random_values,
};

const HEADING: &str = "What to ship";

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("source").required(true).multiple(true))]
pub(super) struct Input {
    /// A file or a folder of manifests. `-` is standard input. It repeats
    #[arg(long, short, value_name = "FILE", group = "source", help_heading = HEADING)]
    filename: Vec<PathBuf>,
    /// Read the folders within a folder too
    #[arg(long, short = 'R', requires = "filename", help_heading = HEADING)]
    recursive: bool,
    /// A folder with a kustomization. It repeats
    #[arg(long, short, value_name = "FOLDER", group = "source", help_heading = HEADING)]
    kustomize: Vec<PathBuf>,
    /// A Helm chart: a folder, an archive, an oci:// address, REPO/CHART, or a name in --repo
    #[arg(long, value_name = "CHART", group = "source", help_heading = HEADING)]
    helm: Option<String>,
    #[command(flatten)]
    helm_flags: Helm,
}

impl Input {
    pub(super) fn read(&self, application: &str, target_namespace: &str) -> Result<Content> {
        let mut importer = Importer::default();
        for path in &self.filename {
            let found = crate::documents::list(path, self.recursive)?;
            ensure!(
                !found.is_empty(),
                "{} has no .yaml, .yml or .json file; -R reads the folders within it",
                path.display()
            );
            let before = importer.count();
            for file in found {
                ensure!(
                    self.helm.is_none() || file.file_stem().is_none_or(|stem| stem != "values"),
                    "-f reads manifests. To give the chart its values, pass --values {}",
                    file.display()
                );
                let name = files::title(&file);
                let bytes = files::read(&file)?;
                for (lines_before, part) in files::split_json_values(&bytes) {
                    import(&mut importer, &name, part, false, |line| {
                        format!("{name}, line {}", lines_before + line)
                    })?;
                }
            }
            check_added(&importer, before, &files::title(path))?;
        }
        for folder in &self.kustomize {
            let name = format!("the output of kustomize for {}", folder.display());
            let before = importer.count();
            import(&mut importer, &name, &programs::kustomize(folder)?, false, |line| {
                format!("{name}, line {line}")
            })?;
            check_added(&importer, before, &name)?;
        }
        let mut warning = None;
        if let Some(chart) = &self.helm {
            let template =
                |messages| self.helm_flags.template(application, chart, target_namespace, messages);
            let first = template(Stdio::inherit())?;
            let before = importer.count();
            import_chart(&mut importer, &first)?;
            check_added(&importer, before, "Helm's output")?;
            // A second run that fails says nothing about the first.
            if self.helm_flags.can_run_twice()
                && let Ok(second) = template(Stdio::null())
            {
                warning = random_values::warning(&first, &second);
            }
        }
        let mut content = importer.finish(target_namespace)?;
        content.warnings.extend(warning);
        Ok(content)
    }
}

/// A failed download beside a good file would otherwise delete its objects without a word.
fn check_added(importer: &Importer, before: usize, source: &str) -> Result<()> {
    ensure!(
        importer.count() > before,
        "{source} has no objects to apply, and so would remove all that came from it. To do that, leave it out or use `towline delete`"
    );
    Ok(())
}

/// Helm says in a comment which template each document comes from.
fn import_chart(importer: &mut Importer, output: &[u8]) -> Result<()> {
    let lines = (1..).zip(output.split(|byte| *byte == b'\n'));
    let sources: BTreeMap<u64, _> = lines
        .filter_map(|(number, line)| Some((number, line.strip_prefix(b"# Source: ")?)))
        .collect();
    let place = |line| match sources.range(..=line).next_back() {
        Some((_, source)) => {
            format!("{} (line {line} of Helm's output)", String::from_utf8_lossy(source).trim())
        }
        None => format!("line {line} of Helm's output"),
    };
    import(importer, "Helm's output", output, true, place)
}

fn import(
    importer: &mut Importer,
    name: &str,
    bytes: &[u8],
    is_from_helm: bool,
    place: impl Fn(u64) -> String,
) -> Result<()> {
    let mut outcome = Ok(());
    let read = towline_connect::yaml_documents(bytes, is_from_helm, |line, document| {
        // Helm reports a download from a registry in the same stream.
        let is_notice =
            is_from_helm && document["Pulled"].is_string() && document["kind"].is_null();
        if !is_notice {
            outcome = importer.add(document, &place(line));
        }
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    read.map_err(|problem| anyhow!("{name} {problem}"))?;
    Ok(outcome?)
}
