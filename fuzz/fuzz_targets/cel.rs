//! An input is a CEL expression, and on the next line its `object`.

#![no_main]

use libfuzzer_sys::fuzz_target;
use towline_expression::{Error, cel::with_evaluator};
use towline_fuzz::expression_and_document;

fuzz_target!(|data: &[u8]| {
    let Some((expression, object)) = expression_and_document(data) else { return };
    let outcome = with_evaluator(|evaluator| {
        evaluator.add_placement_functions();
        evaluator.set("object", &object);
        let Ok(holds) = evaluator.boolean(expression) else { return };
        evaluator.renew_budget();
        // The new line ends a comment.
        match evaluator.boolean(&format!("!({expression}\n)")) {
            Err(Error::TooLong | Error::TooDeep | Error::TooCostly(_)) => {}
            negated => assert_eq!(negated, Ok(!holds), "the negation has the other result"),
        }
    });
    outcome.expect("the interpreter does not panic");
});
