//! Kinds of value that several flags take.

use std::{path::Path, time::Duration};

use anyhow::{Context, bail};
use jiff::{Span, SpanRelativeTo};
use towline_agent::Pairs;
use towline_api::{
    names,
    selector::{LabelSelector, SelectorError},
};
use towline_connect::Access;

/// Ten years is as good as for ever, and safe to add to any instant.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum DurationError {
    #[error("expected a duration such as 30s, 10m or 1h30m")]
    Malformed,
    #[error("it must be at least 1s")]
    TooShort,
}

/// Parses a duration as Go does, and with days: `30s`, `1h30m`, `7d`.
pub(crate) fn duration(text: &str) -> Result<Duration, DurationError> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span: Span = text.parse().map_err(|_| DurationError::Malformed)?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    signed.ok().and_then(|signed| signed.try_into().ok()).ok_or(DurationError::Malformed)
}

/// A bare number is seconds, as in clusteradm's `--timeout`.
fn duration_or_seconds(text: &str) -> Result<Duration, DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text))
}

/// Zero is for ever.
pub(crate) fn timeout(text: &str) -> Result<Duration, DurationError> {
    let timeout = duration_or_seconds(text)?;
    Ok(if timeout.is_zero() { LONGEST_WAIT } else { timeout.min(LONGEST_WAIT) })
}

/// A duration from one second up.
pub(crate) fn period(text: &str) -> Result<Duration, DurationError> {
    let period = duration_or_seconds(text)?;
    if period < Duration::from_secs(1) {
        return Err(DurationError::TooShort);
    }
    Ok(period.min(LONGEST_WAIT))
}

pub(crate) fn image(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    match text.trim() {
        text if !text.is_empty() && text.chars().all(is_plain) && !text.contains("://") => {
            Ok(text.to_owned())
        }
        _ => Err("expected an image's name, such as registry.example.com/towline:0.1.0"),
    }
}

pub(crate) fn namespace(text: &str) -> Result<String, &'static str> {
    if !names::is_dns_label(text) {
        return Err("expected at most 63 lower-case letters, digits and inner hyphens");
    }
    Ok(text.to_owned())
}

/// It stays text, since the hub does the matching.
pub(crate) fn selector(text: &str) -> Result<String, SelectorError> {
    text.parse::<LabelSelector>()?;
    Ok(text.to_owned())
}

/// The value of `--clusters`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Clusters {
    Names(Vec<String>),
    Selector(String),
}

/// Bare words are names, as in clusteradm. Only `-l` reads one as a label that must exist.
pub(crate) fn clusters(text: &str) -> Result<Clusters, SelectorError> {
    let words: Vec<_> = text.split(',').map(|word| word.trim().to_owned()).collect();
    if words.iter().all(|word| names::is_dns_label(word)) {
        return Ok(Clusters::Names(words));
    }
    selector(text).map(Clusters::Selector)
}

/// A label, given as `KEY=VALUE`.
pub(crate) fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.trim().split_once('=').ok_or("expected KEY=VALUE")?;
    if !names::is_qualified_name(key) {
        return Err(
            "a key is an optional prefix, and 1 to 63 letters, digits and inner '-', '_' or '.'",
        );
    }
    if !names::is_label_value(value) {
        return Err("a value is at most 63 letters, digits and inner '-', '_' or '.'");
    }
    Ok((key.to_owned(), value.to_owned()))
}

#[derive(clap::Args)]
#[group(id = "in-namespace")]
pub(crate) struct Namespace {
    /// The namespace [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
}

impl Namespace {
    pub(crate) fn or_that_of<'a>(&'a self, access: &'a Access) -> &'a str {
        self.or_that_of_any(Some(access))
    }

    pub(crate) fn or_that_of_any<'a>(&'a self, access: Option<&'a Access>) -> &'a str {
        let of_context = access.and_then(|access| access.namespace.as_deref());
        self.namespace.as_deref().or(of_context).unwrap_or("default")
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Report {
    #[value(alias = "table")]
    Text,
    Json,
}

/// The text of a file that a flag names, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = towline_connect::read_limited(path)
        .with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes)
        .ok()
        .with_context(|| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The certificates in a file that a flag names, in clean PEM.
pub(crate) fn read_authorities(path: &Path) -> anyhow::Result<Vec<u8>> {
    towline_connect::only_certificates(read_text(path)?.as_bytes())
        .map_err(|problem| anyhow::anyhow!("{} {problem}", path.display()))
}

/// The values of `gates`, each given with its default.
pub(crate) fn feature_gates<const N: usize>(
    given: Vec<Pairs>,
    mut gates: [(&str, bool); N],
    always_on: &[&str],
) -> anyhow::Result<[bool; N]> {
    let Pairs(given) = given.into_iter().collect();
    for (name, value) in given {
        let is_on = value
            .parse()
            .ok()
            .with_context(|| format!("feature gate {name} must be true or false"))?;
        match gates.iter_mut().find(|(known, _)| *known == name) {
            Some((_, state)) => *state = is_on,
            None if !always_on.contains(&&*name) => bail!("there is no feature gate {name}"),
            None if !is_on => tracing::warn!("feature gate {name} is always on"),
            None => {}
        }
    }
    Ok(gates.map(|(_, is_on)| is_on))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_in_go() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("876000h"), Ok(Duration::from_secs(876_000 * 3600)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert_eq!([timeout("0"), timeout("2d")], [Ok(LONGEST_WAIT), duration("48h")]);
        assert_eq!(period("300"), Ok(Duration::from_secs(300)));
        assert!(duration("-1s").is_err() && duration("10").is_err() && period("10ms").is_err());
    }
}
