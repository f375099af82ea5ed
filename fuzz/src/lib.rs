//! What the targets share: their forms of input, and a mutator that keeps JSON valid.

mod mutator;

pub use mutator::mutate_json;
use serde_json::Value;
use towline_api::json_limits;
use towline_expression::Segment;

pub fn json(data: &[u8]) -> Option<Value> {
    json_limits::parse(str::from_utf8(data).ok()?).ok()
}

/// The first line is an expression, and the rest is the document. A broken document is replaced.
pub fn expression_and_document(data: &[u8]) -> Option<(&str, Value)> {
    let text = str::from_utf8(data).ok()?;
    let (expression, document) = text.split_once('\n').unwrap_or((text, ""));
    let document = json(document.as_bytes()).or_else(|| json(include_bytes!("document.json")))?;
    Some((expression, document))
}

pub fn at<'a>(document: &'a Value, location: &[Segment]) -> Option<&'a Value> {
    location.iter().try_fold(document, |value, segment| match segment {
        Segment::Key(key) => value.get(key),
        Segment::Index(index) => value.get(index),
    })
}

/// A JSON Pointer to each value within this one, parents first.
pub fn pointers(value: &Value) -> Vec<String> {
    let mut all = Vec::new();
    let mut open = vec![(String::new(), value)];
    while let Some((pointer, value)) = open.pop() {
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            open.push((format!("{pointer}/{index}"), item));
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            open.push((format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), field));
        }
        all.push(pointer);
    }
    all
}
