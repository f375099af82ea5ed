//! What a sandbox keeps on disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::files;

const FORMAT: u32 = 1;
const SETTINGS: &str = "sandbox.json";
const RUNNING: &str = "running.json";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// What lasts from one `up` to the next.
#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    format: u32,
    pub(super) clusters: u8,
    /// Used again where they are free, so that copies of the kubeconfigs keep working.
    pub(super) ports: BTreeMap<String, u16>,
    /// Members that have been accepted and given the sample. What the user did since then stands.
    pub(super) provisioned: BTreeSet<String>,
    #[serde(default)]
    pub(super) simulate_pods: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            format: FORMAT,
            clusters: 0,
            ports: BTreeMap::new(),
            provisioned: BTreeSet::new(),
            simulate_pods: false,
        }
    }
}

impl Settings {
    pub(super) fn members(&self) -> impl Iterator<Item = String> + use<> {
        (1..=self.clusters).map(|number| format!("member{number}"))
    }
}

/// The name under which a process's port is kept.
pub(super) fn metrics_port(process: &str) -> String {
    format!("{process}-metrics")
}

/// Written by the supervisor, and true only while the folder is locked.
#[derive(Serialize, Deserialize)]
pub struct Running {
    pub(super) group: u32,
    pub is_ready: bool,
    pub kubectl: PathBuf,
    pub proxy: String,
    pub members: Vec<String>,
    pub processes: Vec<ProcessState>,
}

#[derive(Serialize, Deserialize)]
pub struct ProcessState {
    pub name: String,
    /// Nothing while it waits to be started again.
    pub pid: Option<u32>,
    pub restarts: u32,
}

impl Folder {
    /// Without a path, the one in the user's state folder.
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let default = || {
            dirs::state_dir()
                .or_else(dirs::data_local_dir)
                .map(|state| state.join("towline/sandbox"))
        };
        let path = path
            .map(Path::to_owned)
            .or_else(default)
            .context("there is no home folder; pass --dir")?;
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn kubeconfig(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.kubeconfig"))
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn application(&self) -> PathBuf {
        self.0.join("application.yaml")
    }

    pub fn example(&self) -> PathBuf {
        self.0.join("example.yaml")
    }

    pub(super) fn lock_path(&self) -> PathBuf {
        self.0.join("lock")
    }

    pub fn holds_sandbox(&self) -> bool {
        self.0.join(SETTINGS).is_file()
    }

    pub(super) fn settings(&self) -> Result<Option<Settings>> {
        if !self.holds_sandbox() {
            return Ok(None);
        }
        let path = self.0.join(SETTINGS);
        let settings: Settings = serde_json::from_str(&files::read(&path)?)
            .with_context(|| format!("{} is damaged", path.display()))?;
        ensure!(settings.format <= FORMAT, "{} was made by a newer Towline", self.0.display());
        Ok(Some(settings))
    }

    pub fn simulates_pods(&self) -> bool {
        self.settings()
            .is_ok_and(|settings| settings.is_some_and(|settings| settings.simulate_pods))
    }

    /// Only Towline's own processes have one.
    pub fn metrics_url(&self, process: &str) -> Option<String> {
        let port = *self.settings().ok()??.ports.get(&metrics_port(process))?;
        Some(format!("http://127.0.0.1:{port}/metrics"))
    }

    pub(super) fn save(&self, settings: &Settings) -> Result<()> {
        files::write(&self.0.join(SETTINGS), serde_json::to_string_pretty(settings)?)
    }

    pub fn running(&self) -> Option<Running> {
        serde_json::from_slice(&fs::read(self.0.join(RUNNING)).ok()?).ok()
    }

    pub(super) fn publish(&self, running: &Running) -> Result<()> {
        files::write(&self.0.join(RUNNING), serde_json::to_string_pretty(running)?)
    }

    pub fn is_running(&self) -> Result<bool> {
        let lock = match File::open(self.lock_path()) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(false);
            }
            opened => {
                opened.with_context(|| format!("cannot open {}", self.lock_path().display()))?
            }
        };
        match lock.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(self.holds_sandbox()),
            Err(TryLockError::Error(error)) => Err(error).context("cannot test the sandbox's lock"),
        }
    }

    /// Makes the folder a sandbox, and locks it for a new start.
    pub(super) fn acquire(&self, settings: &Settings) -> Result<File> {
        let path = self.0.display();
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .with_context(|| format!("cannot create {path}"))?;
        if !self.holds_sandbox() {
            ensure!(
                fs::read_dir(&self.0)?.next().is_none(),
                "{path} is neither empty nor a sandbox; choose another --dir"
            );
            self.save(settings)?;
        }
        let lock = File::options().create(true).append(true).read(true).open(self.lock_path())?;
        // The last run's group goes before the folder reads as running, or `down` could kill
        // whichever processes have that number now.
        let is_ours = lock.try_lock_shared().is_ok() && {
            let _ = fs::remove_file(self.0.join(RUNNING));
            lock.try_lock().is_ok()
        };
        if !is_ours {
            bail!("another command is using the sandbox in {path}");
        }
        fs::create_dir_all(self.logs())?;
        self.save(settings).map(|()| lock)
    }

    /// Removes the folder of a stopped sandbox.
    pub fn delete(&self) -> Result<()> {
        ensure!(
            self.holds_sandbox() && !self.is_running()?,
            "{} is not a stopped sandbox",
            self.0.display()
        );
        fs::remove_dir_all(&self.0).with_context(|| format!("cannot delete {}", self.0.display()))
    }
}
