//! Asks before a change that deletes data.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use towline_hub::admin::application::Loss;

use crate::output::note;

pub(crate) fn losses(losses: &[Loss], is_agreed: bool) -> Result<()> {
    for loss in losses {
        note(&format!("Warning: {loss}"));
    }
    if losses.is_empty() || is_agreed {
        return Ok(());
    }
    ensure!(io::stdin().is_terminal(), "nothing has been changed. To go on, pass --yes");
    note("Go on? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing has been changed");
    Ok(())
}
