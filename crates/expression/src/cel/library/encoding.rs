//! Base64, and the escapes of a JSON pointer.

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use super::{Context, Library};
use crate::cel::{
    fault::{Fault, Outcome},
    value::Value,
};

pub(super) static LIBRARY: Library =
    Library { functions: "base64.decode base64.encode jsonpatch.escapeKey", methods: "", call };

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

fn call(name: &str, operands: &[Value], _: &Context) -> Outcome {
    match (name, operands) {
        ("base64.decode", [Value::String(text)]) => BASE64
            .decode(&**text)
            .map(|bytes| Value::Bytes(bytes.into()))
            .map_err(|_| Fault::Invalid("the string is not base64")),
        ("base64.encode", [Value::Bytes(bytes)]) => Ok(BASE64.encode(bytes).into()),
        ("jsonpatch.escapeKey", [Value::String(key)]) => {
            Ok(key.replace('~', "~0").replace('/', "~1").into())
        }
        _ => Err(Fault::WrongTypes),
    }
}
