use serde::Serialize;
use serde_json::Value;
use serde_saphyr::{Error, budget::BudgetBreach};

const TOO_DEEP: &str = "is nested over the limit of 64 levels";

/// Prints YAML in which every value reads back as it was, also for kubectl's YAML 1.1 parser.
pub fn to_yaml(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // Folding would spread one long value over several lines, where grep and sed miss it.
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(value, options)
}

/// Every document of a file as people save it, in YAML or JSON.
pub fn from_yaml(mut bytes: &[u8]) -> Result<Vec<Value>, String> {
    let mut options = serde_saphyr::Options::default();
    // A snippet would quote the lines around an error, and a token with them.
    options.with_snippet = false;
    // As kubectl reads `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    let documents = serde_saphyr::read_with_options(&mut bytes, options);
    documents.map(|document| document.map_err(|error| describe(&error))).collect()
}

/// The limits are the parser's own.
fn describe(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => describe(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => TOO_DEEP.into(),
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            "is over the limit of 250000 values".into()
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
}
