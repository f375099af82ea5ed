//! Kubernetes' library of named formats, such as `format.dns1123Label().validate(name)`.

use super::{Context, Library, split_digits, timestamp, url};
use crate::cel::{
    fault::{Fault, Outcome},
    value::Value,
};

pub(super) static LIBRARY: Library = Library {
    functions: "format.named format.byte format.date format.datetime format.dns1035Label \
        format.dns1035LabelPrefix format.dns1123Label format.dns1123LabelPrefix \
        format.dns1123Subdomain format.dns1123SubdomainPrefix format.labelValue \
        format.qualifiedName format.uri format.uuid",
    methods: "validate",
    call,
};

const MAX_LABEL_BYTES: usize = 63;
const MAX_SUBDOMAIN_BYTES: usize = 253;

fn call(name: &str, operands: &[Value], _: &Context) -> Outcome {
    match (name, operands) {
        ("format.named", [Value::String(name)]) => Ok(Value::optional(named(name))),
        ("validate", [Value::NamedFormat(format), Value::String(text)]) => {
            let problem = || Value::from(format!("the text is not a valid {format}"));
            Ok(Value::optional((!is_valid(format, text)).then(|| Value::from_iter([problem()]))))
        }
        (_, []) => name.strip_prefix("format.").and_then(named).ok_or(Fault::WrongTypes),
        _ => Err(Fault::WrongTypes),
    }
}

fn named(name: &str) -> Option<Value> {
    let formats = LIBRARY.functions.split(' ').filter_map(|known| known.strip_prefix("format."));
    formats.filter(|known| *known != "named").find(|known| *known == name).map(Value::NamedFormat)
}

fn is_valid(format: &str, text: &str) -> bool {
    if let Some(format) = format.strip_suffix("Prefix") {
        return is_valid(format, &complete_prefix(text));
    }
    match format {
        "dns1123Label" => text.len() <= MAX_LABEL_BYTES && is_dns_label(text),
        "dns1035Label" => {
            is_valid("dns1123Label", text) && text.starts_with(|c: char| c.is_ascii_lowercase())
        }
        "dns1123Subdomain" => {
            text.len() <= MAX_SUBDOMAIN_BYTES && text.split('.').all(is_dns_label)
        }
        "labelValue" => text.is_empty() || is_label_name(text),
        "qualifiedName" => match text.split_once('/') {
            Some((prefix, name)) => is_valid("dns1123Subdomain", prefix) && is_label_name(name),
            None => is_label_name(text),
        },
        "uri" => url::is_url(text),
        "uuid" => is_uuid(text),
        "byte" => is_base64(text),
        "date" => timestamp::parse_date(text).is_some(),
        "datetime" => is_date_time(&text.to_ascii_lowercase()).is_some(),
        _ => false,
    }
}

/// A prefix may end with a dash. Kubernetes puts one letter in place of it and of the byte before.
fn complete_prefix(text: &str) -> String {
    let start = text.strip_suffix('-').and_then(|rest| rest.get(..rest.len().checked_sub(1)?));
    start.map_or(text.to_owned(), |start| format!("{start}a"))
}

fn is_word(text: &str, is_end: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || inner.contains(c))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_label_name(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Each dash is optional.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, width| {
        let rest = rest.strip_prefix('-').filter(|_| width != 8).unwrap_or(rest);
        let (group, rest) = rest.split_at_checked(width)?;
        group.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_base64(text: &str) -> bool {
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && digits.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
}

/// Kubernetes allows any character before the fraction, and ignores what follows a second `t`.
fn is_date_time(lower_case: &str) -> Option<()> {
    let mut parts = lower_case.split('t');
    timestamp::parse_date(parts.next()?)?;
    let (time, rest) = parts.next()?.split_at_checked(8)?;
    timestamp::parse_time(time)?;
    let fraction = rest.strip_suffix('z').or_else(|| {
        let (fraction, offset) = rest.rsplit_once(['+', '-'])?;
        timestamp::numbers(offset, ':', [2, 2]).map(|_| fraction)
    })?;
    let mut characters = fraction.chars();
    let has_fraction = characters.next().is_some();
    let (digits, rest) = split_digits(characters.as_str());
    (!has_fraction || (!digits.is_empty() && rest.is_empty())).then_some(())
}
