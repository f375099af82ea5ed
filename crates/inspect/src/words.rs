//! Times, counts and lists, as people read them.

use jiff::Timestamp;

/// The time between two instants, rounded as kubectl does it: `90s`, `45m`, `12h`, `3d`.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    since.map_or("-".into(), |since| span(since, now))
}

/// Returns text such as `in 3d` or `5m ago`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", span(now, time)) } else { format!("{} ago", span(time, now)) }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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

/// Lists the first few names, and says how many more there are.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    first_of(&names[..names.len().min(most)], names.len())
}

/// The same as [`some_of`], for a caller that has only the first names out of `total`.
pub(crate) fn first_of(first: &[impl AsRef<str>], total: usize) -> String {
    let first: Vec<_> = first.iter().map(AsRef::as_ref).collect();
    match total.saturating_sub(first.len()) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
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
