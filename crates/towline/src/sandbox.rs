//! `sandbox`, which runs a hub and clusters as processes on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use towline_connect::Kubeconfig;
use towline_sandbox::{
    SIMULATE_ANNOTATION,
    fleet::{self, Folder, MAX_CLUSTERS, Running},
};

use crate::{
    flags::Report,
    get::whole_table,
    output::{note, say, table},
    signals::until_stopped,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// The sandbox's folder [default: ~/.local/state/towline/sandbox]
    #[arg(long, global = true, env = "TOWLINE_SANDBOX", value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Start a hub and clusters that join it through a proxy, or start them again
    Up {
        /// How many clusters [default: as many as before, or 2]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_CLUSTERS)))]
        clusters: Option<u8>,
        /// Make pods on the clusters turn ready and Jobs finish, though no container runs. The
        /// annotation towline.dev/simulate makes a pod fail: pull-error, crash, hang or
        /// unschedulable [default: as before, or false]
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        simulate_pods: Option<bool>,
    },
    /// Show its processes, clusters and works. Fails unless all of it runs
    Status {
        /// json has the processes alone
        #[arg(long, short, value_name = "FORMAT", default_value = "text")]
        output: Report,
    },
    /// End all its processes. Its data stays for the next `up`
    Down {
        /// Delete its folder too
        #[arg(long)]
        delete: bool,
    },
    #[command(hide = true)]
    Supervise,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        let folder = Folder::new(self.dir.as_deref())?;
        let towline = std::env::current_exe()?;
        let dir_flag = match self.dir {
            Some(_) => format!(" --dir {}", quoted(folder.path())),
            None => String::new(),
        };
        match self.command {
            Command::Up { clusters, simulate_pods } => {
                let mut options = fleet::Options::default();
                options.clusters = clusters;
                options.simulate_pods = simulate_pods;
                let report = |text: &str| note(&format!("{text} ..."));
                let up = fleet::up_with(&folder, options, &towline, report);
                let Some(started) = until_stopped(up).await? else {
                    fleet::down(&folder).await?;
                    bail!("interrupted; nothing of the sandbox is left running");
                };
                started?;
                say!("\n{}", fleet_tables(&folder).await?)?;
                say!("\n{}", next_steps(&folder, &running(&folder)?, &quoted(&towline), &dir_flag))
            }
            Command::Status { output } => status(&folder, output).await,
            Command::Down { delete } => down(&folder, delete).await,
            Command::Supervise => {
                until_stopped(fleet::supervise(&folder, &towline)).await?.unwrap_or(Ok(()))
            }
        }
    }
}

fn running(folder: &Folder) -> Result<Running> {
    let path = folder.path().display();
    ensure!(folder.holds_sandbox(), "there is no sandbox in {path}; start one with `sandbox up`");
    ensure!(
        folder.is_running()?,
        "the sandbox in {path} is down; start it again with `sandbox up`"
    );
    folder
        .running()
        .filter(|running| running.is_ready)
        .with_context(|| format!("the sandbox in {path} is starting"))
}

async fn status(folder: &Folder, format: Report) -> Result<()> {
    let running = running(folder)?;
    match format {
        Report::Text => describe(folder, &running).await?,
        Report::Json => {
            let Running { proxy, members, processes, .. } = &running;
            say!(
                "{:#}",
                serde_json::json!({ "proxy": proxy, "clusters": members, "processes": processes })
            )?;
        }
    }
    ensure!(
        running.processes.iter().all(|process| process.pid.is_some()),
        "not every process runs; see {}",
        folder.logs().display()
    );
    Ok(())
}

async fn describe(folder: &Folder, running: &Running) -> Result<()> {
    say!(
        "The sandbox in {} is up, with its proxy at {}.\n{}\n",
        folder.path().display(),
        running.proxy,
        about_pods(folder)
    )?;
    let rows = running.processes.iter().map(|process| {
        let (state, pid) =
            process.pid.map_or(("restarting", "-".into()), |pid| ("running", pid.to_string()));
        vec![
            process.name.clone(),
            state.into(),
            pid,
            process.restarts.to_string(),
            folder.metrics_url(&process.name).unwrap_or_default(),
        ]
    });
    say!("{}\n", table(&["PROCESS", "STATE", "PID", "RESTARTS", "METRICS"], rows))?;
    say!("{}", fleet_tables(folder).await?)
}

async fn down(folder: &Folder, delete: bool) -> Result<()> {
    let was_running = fleet::down(folder).await?;
    let path = folder.path().display();
    if !folder.holds_sandbox() {
        say!("There is no sandbox in {path}.")
    } else if delete {
        folder.delete()?;
        say!("The sandbox is down, and {path} is deleted.")
    } else if was_running {
        say!("The sandbox is down. Its data stays in {path}; --delete removes it.")
    } else {
        say!("The sandbox in {path} was not running.")
    }
}

async fn fleet_tables(folder: &Folder) -> Result<String> {
    let hub = Kubeconfig::read(&folder.kubeconfig("hub"))?.access(None)?.link().client();
    let (clusters, works) =
        tokio::try_join!(whole_table("clusters", &hub), whole_table("works", &hub))?;
    Ok(format!("{clusters}\n\n{works}"))
}

fn next_steps(folder: &Folder, running: &Running, towline: &str, dir_flag: &str) -> String {
    let programs = quoted(running.kubectl.parent().unwrap_or(&running.kubectl));
    let hub = quoted(&folder.kubeconfig("hub"));
    let member = quoted(&folder.kubeconfig("member1"));
    let application = quoted(&folder.application());
    let logs = folder.logs();
    let proxy = &running.proxy;
    format!(
        "The clusters reach the hub only through the proxy at {proxy}.\n\
         {}\n\
         The hub runs no workload controllers.\n\
         Logs are in {}.\n\n\
         Try:\n  \
           export KUBECONFIG={hub}\n  \
           export PATH={programs}:\"$PATH\"   # kubectl is here\n  \
           {towline} apply welcome -f {application} --all-clusters --wait\n  \
           {towline} status\n  \
           {towline} kubectl member1 -- get configmaps,deployments\n  \
           {towline} search pods -A\n  \
           {towline} doctor --kubeconfig {member}\n  \
           {towline} ui\n\n\
         To stop:\n  {towline} sandbox down{dir_flag}",
        about_pods(folder),
        logs.display()
    )
}

fn about_pods(folder: &Folder) -> String {
    if folder.simulates_pods() {
        format!(
            "Pods are simulated: they turn ready and Jobs finish, but no container runs and no webhook is called.\n\
             To make a pod fail, annotate it with {SIMULATE_ANNOTATION}: pull-error, crash, hang or unschedulable."
        )
    } else {
        "The clusters have no nodes, so pods are created but don't start. `sandbox up --simulate-pods` changes that.".to_owned()
    }
}

/// Quotes a path so that a shell reads it as one word.
fn quoted(path: &Path) -> String {
    towline_inspect::words::quoted(&path.to_string_lossy())
}
