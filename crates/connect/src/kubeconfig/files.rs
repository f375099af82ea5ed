//! The files that a kubeconfig names, and the fields that hold the same data inline.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::resolve::{Invalid, at, given};
use crate::Material;

/// Where they are found.
pub(super) enum Files {
    Beside(PathBuf),
    /// Whoever can write a Secret must not get to read our disk or run our programs.
    SecretKeys(Arc<BTreeMap<String, Vec<u8>>>),
}

impl Files {
    /// The one of an inline field and a file field that is set, with its name.
    pub(super) fn either(
        &self,
        (data_field, data): (&'static str, &str),
        (file_field, path): (&'static str, &str),
    ) -> Result<Option<(&'static str, Material)>, Invalid> {
        match (given(data), given(path)) {
            (Some(_), Some(_)) => {
                Err((file_field, format!("cannot be set together with {data_field}; remove one")))
            }
            (Some(data), None) => {
                let decoded = BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""));
                let bytes = decoded.map_err(|_| (data_field, "is not valid base64".into()))?;
                Ok(Some((data_field, Material::Inline(bytes))))
            }
            (None, Some(path)) => Ok(Some((file_field, self.open(path).map_err(at(file_field))?))),
            (None, None) => Ok(None),
        }
    }

    pub(super) fn open(&self, path: &str) -> Result<Material, &'static str> {
        // Pasted in the wrong field, a key would be shown as the name of a missing file.
        if path.len() > 1024 || path.starts_with("-----BEGIN") || path.starts_with("LS0tLS1CRUdJT")
        {
            return Err("must name a file, but holds the data itself");
        }
        match self {
            Self::Beside(folder) => Ok(Material::File(beside(folder, path))),
            Self::SecretKeys(keys) => keys
                .get(path.trim_start_matches("./"))
                .map(|bytes| Material::Inline(bytes.clone()))
                .ok_or("a kubeconfig from a Secret may name only that Secret's own keys"),
        }
    }
}

/// kubectl works out `..` from the text of a relative path, where the system would first follow a
/// link. The system's reading counts only if kubectl's leads to nothing.
pub(super) fn beside(folder: &Path, path: &str) -> PathBuf {
    let joined = folder.join(path);
    let mut by_text = PathBuf::new();
    for component in joined.components() {
        match component {
            Component::ParentDir => _ = by_text.pop(),
            other => by_text.push(other),
        }
    }
    if Path::new(path).is_relative() && by_text.exists() { by_text } else { joined }
}
