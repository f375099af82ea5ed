//! Times and commands, as people read them.

use jiff::Timestamp;
pub(crate) use towline_api::words::first_of;
pub use towline_api::words::{count, some_of};

/// The time between two instants, rounded as kubectl does it: `90s`, `45m`, `12h`, `3d`.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    towline_api::words::short_duration(to.duration_since(from).as_secs())
}

pub fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    since.map_or("-".into(), |since| span(since, now))
}

/// Returns text such as `in 3d` or `5m ago`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", span(now, time)) } else { format!("{} ago", span(time, now)) }
}

/// Ends the text with a full stop, so that another sentence can follow it.
pub(crate) fn sentence(text: &str) -> String {
    format!("{text}{}", if text.ends_with(['.', '?']) { "" } else { "." })
}

/// Text as one word of a shell command that someone is to paste.
pub fn quoted(word: &str) -> String {
    if !word.contains(char::is_control) {
        return shlex::try_quote(word).unwrap_or_default().into_owned();
    }
    // A terminal acts on a pasted control character, even between quotes.
    let escaped: String = word.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
    format!("$'{escaped}'")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        for word in ["a-1", "", "a $(b) `c` 'd' \"e\" \\ !f; #g", "é\u{3}\r\n'h", "*"] {
            let quoted = quoted(word);
            assert!(!quoted.contains(char::is_control));
            let script = format!("printf %s {quoted}");
            let printed = Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(String::from_utf8(printed).unwrap(), word);
        }
    }
}
