use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Error, MergeKeyPolicy, Options, Spanned, budget::BudgetBreach,
};

use crate::yaml_order::InOrder;

const TOO_DEEP: &str = "is nested over the limit of 64 levels";
const TOO_MUCH_TEXT: &str = "is over the limit of 64 MiB of text, with its aliases spelled out";
const MAX_VALUES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// Prints YAML in which every value reads back as it was, also for kubectl's YAML 1.1 parser.
pub fn to_yaml(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // Folding would spread one long value over several lines, where grep and sed miss it.
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(value, options)
}

/// Every document of a file as people save it, in YAML or JSON.
pub fn from_yaml(bytes: &[u8]) -> Result<Vec<Value>, String> {
    Ok(from_yaml_with_lines(bytes)?.into_iter().map(|(_, document)| document).collect())
}

/// The same, each with the line on which it starts.
pub fn from_yaml_with_lines(bytes: &[u8]) -> Result<Vec<(u64, Value)>, String> {
    let (documents, problem) = read::<Value>(bytes, Options::default());
    problem.map_or(Ok(documents), Err)
}

/// As kubectl reads a kubeconfig, the last of a repeated key wins. Gives the documents up to the
/// first that cannot be read, and what is wrong with that one.
pub(crate) fn lenient_documents(bytes: &[u8]) -> (Vec<Value>, Option<String>) {
    let mut options = Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.merge_keys = MergeKeyPolicy::AsOrdinary;
    let (documents, problem) = read::<InOrder>(bytes, options);
    (documents.into_iter().map(|(_, document)| document).collect(), problem)
}

fn read<T: DeserializeOwned + Into<Value>>(
    mut bytes: &[u8],
    mut options: Options,
) -> (Vec<(u64, Value)>, Option<String>) {
    // A snippet would quote the lines around an error, and a token with them.
    options.with_snippet = false;
    // As kubectl reads `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    let mut size = Size::default();
    let mut documents = Vec::new();
    let outcome = serde_saphyr::read_with_options(&mut bytes, options).try_for_each(|document| {
        let document: Spanned<T> = document.map_err(|error| describe(&error))?;
        let line = document.referenced.line();
        let value = document.value.into();
        size.add(&value);
        size.check().map(|()| documents.push((line, value)))
    });
    (documents, outcome.err())
}

/// Of a whole file. The parser's own count starts again with each document.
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
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                self.values += fields.len();
                self.text_bytes += fields.keys().map(String::len).sum::<usize>();
                fields.values().for_each(|field| self.add(field));
            }
            _ => {}
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.values > MAX_VALUES {
            Err(format!("is over the limit of {MAX_VALUES} values in all its documents"))
        } else if self.text_bytes > MAX_TEXT_BYTES {
            Err(TOO_MUCH_TEXT.into())
        } else {
            Ok(())
        }
    }
}

/// The limits are the parser's own.
fn describe(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => describe(error),
        Error::DuplicateMappingKey { key, location } => format!(
            "has {} twice in one mapping, the second time on line {}; remove one, or put --- between two objects",
            key.as_ref().map_or("a key".into(), |key| format!("the key {key:?}")),
            location.line()
        ),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => TOO_DEEP.into(),
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            "is over the limit of 250000 values".into()
        }
        Error::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => TOO_MUCH_TEXT.into(),
        Error::Budget { breach: BudgetBreach::RecordedAnchorEvents { .. }, .. } => {
            "is over the limit of 1000000 values under anchors".into()
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            format!("is over the limit for YAML: {error}")
        }
        _ if error.to_string().contains("recursion limit") => TOO_DEEP.into(),
        _ => format!("is not valid YAML: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_are_read_as_kubectl_reads_them() {
        let read = from_yaml(b"[0644, 0o644, 0x10, 0, '0644', yes, off]").unwrap();
        assert_eq!(read, [serde_json::json!([420, 420, 16, 0, "0644", true, false])]);
    }

    #[test]
    fn limits_hold_across_documents() {
        let read = |document: String, count| from_yaml(document.repeat(count).as_bytes());
        let values = format!("---\n[&a [{}], {}]\n", "1,".repeat(2_000), "*a,".repeat(90));
        assert_eq!(read(values.clone(), 2).unwrap().len(), 2);
        assert!(read(values, 6).unwrap_err().contains("1000000 values in all its documents"));

        let text =
            |copies| format!("---\n[&a {}, {}]\n", "x".repeat(1 << 20), "*a,".repeat(copies));
        assert_eq!(read(text(40), 1).unwrap().len(), 1);
        assert_eq!(read(text(40), 2).unwrap_err(), TOO_MUCH_TEXT);
        assert_eq!(read(text(80), 1).unwrap_err(), TOO_MUCH_TEXT);
    }

    #[test]
    fn anchors_within_anchors_name_their_limit() {
        let anchors: String = (0..60).map(|level| format!("&a{level} [")).collect();
        let nested = format!("{anchors}{}{}", "1,".repeat(20_000), "]".repeat(60));
        assert!(from_yaml(nested.as_bytes()).unwrap_err().contains("1000000 values under anchors"));
    }
}
