//! Files that hold keys.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result};
use towline_pki::Issued;

/// Replaces the file in one step. Only its owner can read it.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents.as_ref())?;
        file.persist(path).map(drop).map_err(|error| error.error.into())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn write_pair(folder: &Path, name: &str, issued: &Issued) -> Result<()> {
    write(&folder.join(format!("{name}.key")), &issued.key)?;
    write(&folder.join(format!("{name}.crt")), &issued.certificate)
}

/// Makes a folder of keys once: it is complete, or it is not there.
pub(crate) fn ensure_folder(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if !folder.exists() {
        let draft = folder.with_extension("new");
        fill(&draft)?;
        fs::rename(&draft, folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    Ok(())
}
