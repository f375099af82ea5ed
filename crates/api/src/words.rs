//! Lists, counts and long texts, as they stand in messages.

/// Lists the first few names, and says how many more there are.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    first_of(&names[..names.len().min(most)], names.len())
}

/// The same as [`some_of`], for a caller that has only the first names out of `total`.
pub fn first_of(first: &[impl AsRef<str>], total: usize) -> String {
    let first: Vec<_> = first.iter().map(AsRef::as_ref).collect();
    match total.saturating_sub(first.len()) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Rounds as kubectl does: `90s`, `45m`, `12h`, `3d`.
pub fn short_duration(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Leaves out the middle of a long message. The end is kept because the API server quotes a value
/// first, and says what is wrong with it last.
pub fn abridge(message: &str, max_chars: usize) -> String {
    const GAP: &str = " ... ";
    let length = message.chars().count();
    if length <= max_chars {
        return message.to_owned();
    }
    let half = max_chars.saturating_sub(GAP.len()) / 2;
    let start: String = message.chars().take(half).collect();
    let end: String = message.chars().skip(length - half).collect();
    format!("{start}{GAP}{end}")
}
