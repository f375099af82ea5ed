use serde::Serialize;

/// Prints YAML in which every value reads back as it was, also for kubectl's YAML 1.1 parser.
pub fn to_yaml(value: &impl Serialize) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // Folding would spread one long value over several lines, where grep and sed miss it.
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(value, options)
}
