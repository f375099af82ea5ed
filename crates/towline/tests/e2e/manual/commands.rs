//! Generates docs/commands.md from `--help`.

use super::assert_current;
use crate::support::*;

/// Every command has these sections, so the page shows them once.
const SHARED_SECTIONS: [&str; 2] = ["Connection:", "Logs:"];

#[tokio::test]
async fn the_page_of_commands_is_current() {
    let mut page = String::new();
    let mut pending = vec![Vec::new()];
    while let Some(words) = pending.pop() {
        let help = help(&words).await;
        for subcommand in subcommands(&help).into_iter().rev() {
            pending.push([words.clone(), vec![subcommand]].concat());
        }
        let shown = if words.is_empty() { help } else { without_shared_sections(&help) };
        let level = if words.len() < 2 { "##" } else { "###" };
        let title = format!("towline {}", words.join(" "));
        page += &format!("{level} {}\n\n```text\n{}\n```\n\n", title.trim(), shown.trim());
    }
    assert_current("docs/commands.md", &page);
}

async fn help(words: &[String]) -> String {
    let mut towline = command(TOWLINE);
    // The help quotes variables, and takes its width and colours from others.
    towline.env_clear().args(words).arg("--help");
    let help = run(&mut towline).await.ok();
    help.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

fn subcommands(help: &str) -> Vec<String> {
    // The first help has several headings for its commands, and they come before its options.
    let is_end = |line: &&str| ["Arguments:", "Options:"].contains(line);
    let rows = help.lines().take_while(|line| !is_end(line)).filter_map(|it| it.strip_prefix("  "));
    // A row that starts with more spaces continues the one before it.
    let names = rows.filter_map(|row| row.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

fn without_shared_sections(help: &str) -> String {
    let mut kept = Vec::new();
    let mut is_shared = false;
    for line in help.lines() {
        if line.starts_with(char::is_alphabetic) {
            is_shared = SHARED_SECTIONS.contains(&line);
        }
        if !is_shared {
            kept.push(line);
        }
    }
    kept.join("\n")
}
