//! An input is a jq path, and on the next line a document.

#![no_main]

use libfuzzer_sys::fuzz_target;
use towline_expression::{Budget, Error, jq};
use towline_fuzz::{at, expression_and_document};

fuzz_target!(|data: &[u8]| {
    let Some((path, document)) = expression_and_document(data) else { return };
    let select = |path: &str| jq::select(path, &document, &Budget::default());
    let Ok(all) = select(path) else { return };
    for location in &all {
        assert!(!location.is_empty(), "the whole object is never selected");
        assert!(at(&document, location).is_some(), "a result is in the document");
    }
    match select(&format!(". | ({path}) | .")) {
        Err(Error::TooLong | Error::TooDeep | Error::TooCostly(_)) => {}
        wrapped => assert_eq!(wrapped, Ok(all), "the identity changes nothing"),
    }
});
