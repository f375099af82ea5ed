//! Text for a terminal. Much of it comes from clusters, which must not get to steer the terminal.

use std::io::{self, Write};

use comfy_table::{Table, presets::NOTHING};

/// Prints a line, and returns the error where `println!` would panic.
macro_rules! say {
    ($($format:tt)*) => { $crate::output::write_line(&format!($($format)*)) };
}
pub(crate) use say;

pub(crate) fn write_line(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// For progress and hints, which are no part of a command's result.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Escapes every control character but the line break.
pub(crate) fn printable(text: &str) -> String {
    text.split('\n').map(one_line).collect::<Vec<_>>().join("\n")
}

/// Escapes control characters, and those that reverse the direction of text.
pub(crate) fn one_line(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Columns as kubectl prints them.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>()),
    );
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_move_the_cursor_or_start_a_row() {
        let printed = table(&["NAME", "NOTE"], [vec!["東京".into(), "a\x1b[2J\nb\u{202e}".into()]]);
        assert_eq!(printed, "NAME   NOTE\n東京   a\\u{1b}[2J\\nb\\u{202e}");
    }
}
