//! Child processes that cannot outlive their owner, however it ends.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, Command, ExitStatus, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use towline_control::lock;

#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
    /// Takes both of its output streams.
    pub log: PathBuf,
}

impl Program {
    /// Its log is `<logs>/<name>.log`.
    pub fn new(name: &str, path: impl Into<PathBuf>, logs: &Path) -> Self {
        let log = logs.join(format!("{name}.log"));
        Self { name: name.to_owned(), path: path.into(), args: Vec::new(), env: Vec::new(), log }
    }

    pub fn args<S: Into<OsString>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds `--name=value`.
    pub fn flag(self, name: &str, value: impl Into<OsString>) -> Self {
        let mut flag = OsString::from(format!("--{name}="));
        flag.push(value.into());
        self.args([flag])
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }
}

/// A process group, led by a shell that kills it when its pipe from us closes. The kernel closes
/// that pipe even if we are killed outright.
pub struct Group {
    leader: Mutex<Child>,
    id: u32,
    _lifeline: Option<ChildStdin>,
    /// Every member gets this file as its input, and so holds its lock for as long as it lives.
    held: Option<File>,
}

impl Group {
    pub fn new(held: Option<File>) -> Result<Self> {
        let mut leader = Command::new("sh")
            .args(["-c", "read -r _; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start sh")?;
        Ok(Self {
            id: leader.id(),
            _lifeline: leader.stdin.take(),
            leader: Mutex::new(leader),
            held,
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Whether someone has killed the group from outside.
    pub fn has_ended(&self) -> bool {
        !matches!(lock(&self.leader).try_wait(), Ok(None))
    }

    pub fn start(&self, program: Program) -> Result<Process> {
        let spawn = || -> Result<Child> {
            program.log.parent().map(fs::create_dir_all).transpose()?;
            let log = File::options().create(true).append(true).open(&program.log)?;
            let input = self.held.as_ref().map(File::try_clone).transpose()?;
            let mut command = Command::new(&program.path);
            command
                .args(&program.args)
                .envs(program.env.iter().cloned())
                .process_group(self.id.try_into()?);
            Ok(command
                .stdin(input.map_or(Stdio::null(), Stdio::from))
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()?)
        };
        let child = spawn().with_context(|| format!("cannot start {}", program.path.display()))?;
        Ok(Process { program, child })
    }

    pub(crate) fn kill(id: u32) {
        // With 1 as its group, the call would signal every process that we may.
        if let Some(group) = pid(id).filter(|_| id > 1) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.has_ended() {
            Self::kill(self.id);
            let _ = lock(&self.leader).wait();
        }
    }
}

/// Killed when dropped.
pub struct Process {
    pub program: Program,
    child: Child,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Nothing while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        if let Some(pid) = pid(self.id()).filter(|_| self.exit_status().is_none()) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.program.log).unwrap_or_default()).into_owned()
    }

    /// The end of its log, and where the rest is.
    pub fn last_words(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines.iter().skip(lines.len().saturating_sub(5));
        tail.fold(format!("{} ends:", self.program.log.display()), |text, line| {
            format!("{text}\n  {line}")
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}
