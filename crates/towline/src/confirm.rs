//! Asks before a change that cannot be undone.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
};

use anyhow::{Result, ensure};

use crate::output::note;

pub(crate) fn warnings(warnings: &[impl Display], is_agreed: bool) -> Result<()> {
    for warning in warnings {
        note(&format!("Warning: {warning}"));
    }
    if warnings.is_empty() || is_agreed {
        return Ok(());
    }
    ensure!(io::stdin().is_terminal(), "nothing has been changed. To go on, pass --yes");
    note("Go on? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing has been changed");
    Ok(())
}
