//! An input is a JSONPath, and on the next line a document.

#![no_main]

use libfuzzer_sys::fuzz_target;
use towline_expression::{Budget, jsonpath};
use towline_fuzz::{at, expression_and_document};

fuzz_target!(|data: &[u8]| {
    let Some((path, document)) = expression_and_document(data) else { return };
    let Ok(all) = jsonpath::select(path, &document, &Budget::default()) else { return };
    assert!(all.len() <= 1_000_000, "each result costs a step");
    for found in all {
        let there = at(&document, &found.location).unwrap();
        assert!(std::ptr::eq(there, found.value), "a result is where it says");
    }
});
