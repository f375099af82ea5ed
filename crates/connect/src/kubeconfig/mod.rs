//! Reading kubeconfigs as kubectl does, and writing derived ones.

mod document;
mod files;
mod in_cluster;
mod resolve;
#[cfg(test)]
mod tests;
mod user;
mod write;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use write::StoredUser;

use self::{document::Document, files::Files};
use crate::{Credentials, Link, Route};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// What one context of a kubeconfig comes to.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub route: Route,
    pub credentials: Credentials,
    pub namespace: Option<String>,
}

impl Access {
    pub fn link(&self) -> Link {
        Link::new(self.route.clone(), self.credentials.clone())
    }
}

/// Names the file and the field, and never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("kubeconfig {origin}: {problem}")]
pub struct KubeconfigError {
    pub origin: String,
    pub problem: String,
}

/// The `--kubeconfig` and `--context` of a command.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Selection {
    /// Takes the named file, else those in `KUBECONFIG`, else `~/.kube/config`. A pod's service
    /// account is used only where there is no kubeconfig at all, never because one is broken.
    pub fn load(&self) -> Result<Access, KubeconfigError> {
        if let Some(path) = &self.kubeconfig {
            return Kubeconfig::read(path)?.access(self.context.as_deref());
        }
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let paths: Vec<PathBuf> = match &listed {
            Some(list) => std::env::split_paths(list).collect(),
            None => std::env::home_dir().iter().map(|home| home.join(".kube/config")).collect(),
        };
        let kubeconfig = Kubeconfig::read_list(&paths)?;
        if !kubeconfig.sources.is_empty() {
            return kubeconfig.access(self.context.as_deref());
        }
        let in_pod =
            (listed.is_none() && self.context.is_none()).then(in_cluster::detect).flatten();
        in_pod.unwrap_or_else(|| {
            let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            let problem = "not found; pass --kubeconfig or set KUBECONFIG".into();
            Err(KubeconfigError { origin: names.join(":"), problem })
        })
    }
}

/// One or more parsed files. The first to define a name wins.
pub struct Kubeconfig {
    sources: Vec<Source>,
}

struct Source {
    origin: String,
    files: Files,
    document: Document,
}

impl Kubeconfig {
    pub fn read(path: &Path) -> Result<Self, KubeconfigError> {
        let origin = path.display().to_string();
        let (bytes, absolute) = read_limited(path)
            .and_then(|bytes| Ok((bytes, std::path::absolute(path)?)))
            .map_err(|cause| KubeconfigError {
                origin: origin.clone(),
                problem: format!("cannot be read: {cause}"),
            })?;
        let folder = absolute.parent().unwrap_or(&absolute).to_owned();
        Self::parse(origin, &bytes, Files::Beside(folder))
    }

    /// Merges a `KUBECONFIG` list, passing over files that don't exist.
    pub fn read_list(paths: &[PathBuf]) -> Result<Self, KubeconfigError> {
        let mut sources = Vec::new();
        for path in paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))) {
            sources.append(&mut Self::read(path)?.sources);
        }
        Ok(Self { sources })
    }

    /// Reads the key `kubeconfig` of a Secret. It may name the Secret's other keys as files, and
    /// nothing else.
    pub fn from_secret(
        name: &str,
        data: BTreeMap<String, Vec<u8>>,
    ) -> Result<Self, KubeconfigError> {
        let (origin, data) = (format!("in Secret {name}"), Arc::new(data));
        match data.get("kubeconfig") {
            Some(bytes) => Self::parse(origin, bytes, Files::SecretKeys(data.clone())),
            None => Err(KubeconfigError {
                origin,
                problem: match data
                    .keys()
                    .map(String::as_str)
                    .collect::<Vec<_>>()
                    .join(", ")
                    .as_str()
                {
                    "" => "the Secret is missing or empty".into(),
                    keys => format!("the Secret has no key kubeconfig, only {keys}"),
                },
            }),
        }
    }

    fn parse(origin: String, bytes: &[u8], files: Files) -> Result<Self, KubeconfigError> {
        match Document::parse(bytes) {
            Ok(document) => Ok(Self { sources: vec![Source { origin, files, document }] }),
            Err(problem) => Err(KubeconfigError { origin, problem }),
        }
    }
}

/// Refuses a file of over 16 MiB, or one that never ends.
pub fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    }
    Ok(bytes)
}
