//! Reading and printing YAML as kubectl does, within limits.

use std::ops::ControlFlow;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, MergeKeyPolicy, Options, Spanned, budget::BudgetBreach,
};

use crate::yaml_order::InOrder;

/// The limits for a whole file. The parser's own counts start again with each document.
const FILE_LIMIT: Size = Size { values: 1_000_000, text_bytes: 64 << 20 };

/// It is enough for a List of 10,000 ordinary objects.
const MAX_VALUES_IN_STREAMED_DOCUMENT: usize = 2_000_000;

/// Each message continues a sentence that starts with the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum YamlError {
    #[error("is nested over the limit of 64 levels")]
    TooDeep,
    #[error("is over the limit of 64 MiB of text, with its aliases spelled out")]
    TooMuchText,
    #[error("is over the limit of {0} values in all its documents")]
    TooManyValuesInFile(usize),
    #[error("is over the limit of 250000 values")]
    TooManyValuesInDocument,
    #[error("has a document that is over the limit of {0} values; split a List into documents")]
    TooManyValuesInStream(usize),
    #[error("is over the limit of 1000000 values under anchors")]
    TooManyAnchoredValues,
    #[error("is over the limit for YAML: {0}")]
    OtherLimit(String),
    #[error(
        "has {key} twice in one mapping, the second time on line {line}; remove one, or put --- between two objects"
    )]
    RepeatedKey { key: String, line: u64 },
    #[error("is not valid YAML: {0}")]
    Syntax(String),
}

/// The documents up to the first that cannot be read, and what is wrong with that one.
pub(crate) struct Parsed {
    /// Each document, with the line on which it starts.
    pub(crate) documents: Vec<(u64, Value)>,
    pub(crate) error: Option<YamlError>,
}

impl Parsed {
    pub(crate) fn values(self) -> impl Iterator<Item = Value> {
        self.documents.into_iter().map(|(_line, value)| value)
    }
}

/// Prints YAML in which every value reads back as it was, also for kubectl's YAML 1.1 parser.
pub fn to_yaml(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // Folding would spread one long value over several lines, where grep and sed miss it.
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(value, options)
}

/// Reads every document of a file in YAML or JSON. It may have a byte order mark, or be UTF-16.
/// Each document comes with the line on which it starts.
pub fn from_yaml_with_lines(bytes: &[u8]) -> Result<Vec<(u64, Value)>, YamlError> {
    let parsed = read::<Value>(bytes, Options::default(), &FILE_LIMIT);
    match parsed.error {
        Some(error) => Err(error),
        None => Ok(parsed.documents),
    }
}

/// Reads one document at a time, each with the line on which it starts, and sets no limit for the
/// whole. Where a key is repeated, Helm takes the last value, and `last_key_wins` does the same.
pub fn yaml_documents(
    mut bytes: &[u8],
    last_key_wins: bool,
    mut each: impl FnMut(u64, Value) -> ControlFlow<()>,
) -> Result<(), YamlError> {
    let mut options =
        like_kubectl(if last_key_wins { lenient_options() } else { Options::default() });
    if let Some(budget) = &mut options.budget {
        budget.max_nodes = MAX_VALUES_IN_STREAMED_DOCUMENT;
        budget.max_events = 2 * MAX_VALUES_IN_STREAMED_DOCUMENT;
    }
    let documents: Box<dyn Iterator<Item = Result<(u64, Value), Error>>> = if last_key_wins {
        Box::new(serde_saphyr::read_with_options(&mut bytes, options).map(with_line::<InOrder>))
    } else {
        Box::new(serde_saphyr::read_with_options(&mut bytes, options).map(with_line::<Value>))
    };
    for document in documents {
        let (line, value) = document.map_err(|error| match classify(&error) {
            YamlError::TooManyValuesInDocument => {
                YamlError::TooManyValuesInStream(MAX_VALUES_IN_STREAMED_DOCUMENT)
            }
            other => other,
        })?;
        if each(line, value).is_break() {
            break;
        }
    }
    Ok(())
}

fn with_line<T: Into<Value>>(document: Result<Spanned<T>, Error>) -> Result<(u64, Value), Error> {
    document.map(|document| (document.referenced.line(), document.value.into()))
}

/// Reads as kubectl reads a kubeconfig, where the last of a repeated key wins.
pub(crate) fn read_leniently(bytes: &[u8]) -> Parsed {
    read::<InOrder>(bytes, lenient_options(), &FILE_LIMIT)
}

fn lenient_options() -> Options {
    let mut options = Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.merge_keys = MergeKeyPolicy::AsOrdinary;
    options
}

fn like_kubectl(mut options: Options) -> Options {
    // A snippet would quote the lines around an error, and a token with them.
    options.with_snippet = false;
    // kubectl reads `defaultMode: 0644` as an octal number.
    options.legacy_octal_numbers = true;
    options
}

fn read<T: DeserializeOwned + Into<Value>>(
    mut bytes: &[u8],
    options: Options,
    limit: &Size,
) -> Parsed {
    let options = like_kubectl(options);
    let mut size = Size::default();
    let mut documents = Vec::new();
    for document in serde_saphyr::read_with_options(&mut bytes, options) {
        let document: Spanned<T> = match document {
            Ok(document) => document,
            Err(error) => return Parsed { documents, error: Some(classify(&error)) },
        };
        let line = document.referenced.line();
        let value = document.value.into();
        size.add(&value);
        if let Err(error) = size.check(limit) {
            return Parsed { documents, error: Some(error) };
        }
        documents.push((line, value));
    }
    Parsed { documents, error: None }
}

#[derive(Default)]
struct Size {
    values: usize,
    text_bytes: usize,
}

impl Size {
    fn add(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::String(text) => self.text_bytes += text.len(),
            Value::Array(items) => {
                for item in items {
                    self.add(item);
                }
            }
            Value::Object(fields) => {
                self.values += fields.len();
                self.text_bytes += fields.keys().map(String::len).sum::<usize>();
                for field in fields.values() {
                    self.add(field);
                }
            }
            _ => {}
        }
    }

    fn check(&self, limit: &Self) -> Result<(), YamlError> {
        if self.values > limit.values {
            Err(YamlError::TooManyValuesInFile(limit.values))
        } else if self.text_bytes > limit.text_bytes {
            Err(YamlError::TooMuchText)
        } else {
            Ok(())
        }
    }
}

/// The limits that are found here are the parser's own.
fn classify(error: &Error) -> YamlError {
    match error {
        Error::AliasError { error, .. } => classify(error),
        Error::DuplicateMappingKey { key, location } => YamlError::RepeatedKey {
            key: key.as_ref().map_or("a key".into(), |key| format!("the key {key:?}")),
            line: location.line(),
        },
        Error::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => YamlError::TooDeep,
            BudgetBreach::Nodes { .. } => YamlError::TooManyValuesInDocument,
            BudgetBreach::ScalarBytes { .. } => YamlError::TooMuchText,
            BudgetBreach::RecordedAnchorEvents { .. } => YamlError::TooManyAnchoredValues,
            _ => YamlError::OtherLimit(error.to_string()),
        },
        Error::AliasReplayLimitExceeded { .. } => YamlError::OtherLimit(error.to_string()),
        _ if error.to_string().contains("recursion limit") => YamlError::TooDeep,
        _ => YamlError::Syntax(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_are_read_as_kubectl_reads_them() {
        let read = from_yaml_with_lines(b"[0644, 0o644, 0x10, 0, '0644', yes, off]").unwrap();
        let read: Vec<_> = read.into_iter().map(|(_, document)| document).collect();
        assert_eq!(read, [serde_json::json!([420, 420, 16, 0, "0644", true, false])]);
    }

    #[test]
    fn limits_hold_across_documents() {
        let limit = Size { values: 100, text_bytes: 100 };
        let error = |document: &str, count| {
            read::<Value>(document.repeat(count).as_bytes(), Options::default(), &limit).error
        };

        // With its aliases spelled out, this document has 41 values.
        let values = "---\n[&a [1, 1, 1, 1, 1, 1, 1, 1, 1], *a, *a, *a]\n";
        assert_eq!(error(values, 2), None);
        assert_eq!(error(values, 3), Some(YamlError::TooManyValuesInFile(100)));

        // This one has 40 bytes of text.
        let text = "---\n[&a xxxxxxxxxx, *a, *a, *a]\n";
        assert_eq!(error(text, 2), None);
        assert_eq!(error(text, 3), Some(YamlError::TooMuchText));
    }

    #[test]
    fn aliases_count_towards_the_text_of_one_document() {
        let mut options = Options::default();
        options.budget.as_mut().unwrap().max_total_scalar_bytes = 30;
        let parsed = read::<Value>(b"[&a xxxxxxxxxx, *a, *a, *a]", options, &FILE_LIMIT);
        assert_eq!(parsed.error, Some(YamlError::TooMuchText));
    }

    #[test]
    fn anchors_within_anchors_name_their_limit() {
        let anchors: String = (0..60).map(|level| format!("&a{level} [")).collect();
        let nested = format!("{anchors}{}{}", "1,".repeat(20_000), "]".repeat(60));
        assert_eq!(from_yaml_with_lines(nested.as_bytes()), Err(YamlError::TooManyAnchoredValues));
    }
}
