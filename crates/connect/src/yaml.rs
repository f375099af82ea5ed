use serde::Serialize;
use serde_json::Value;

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
    let documents = serde_saphyr::read_with_options(&mut bytes, options);
    documents
        .map(|document| document.map_err(|error| format!("is not valid YAML: {error}")))
        .collect()
}
