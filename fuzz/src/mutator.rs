//! Changes one value of a JSON document. Changing its bytes would seldom leave it valid.

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use serde_json::{Value, json};

use crate::{json, pointers};

pub fn mutate_json(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let Some(mut document) = json(&data[..size]).filter(|_| random.u8(..10) > 0) else {
        return fuzzer_mutate(data, size, max_size);
    };
    let places = pointers(&document);
    let mut pick = || &places[random.usize(..places.len())];
    let place = pick();
    let source = pick();
    let donor = document.pointer(source).cloned().unwrap_or_default();
    if let Some(value) = document.pointer_mut(place) {
        change(value, donor, source, &mut random);
    }
    let text = document.to_string();
    if text.len() > max_size {
        return fuzzer_mutate(data, size, max_size);
    }
    data[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

/// `donor` is another value of the document, and `source` is a JSON Pointer to it.
fn change(value: &mut Value, donor: Value, source: &str, random: &mut Rng) {
    let key = source.rsplit('/').next().unwrap_or_default().to_owned();
    match (random.u8(..8), value) {
        (0, value) => *value = donor,
        (1, value) => {
            let odd = json!([null, true, 0, -1, 0.5, u64::MAX, "", "0", [], {}]);
            *value = odd[random.usize(..10)].clone();
        }
        (2, value) => {
            let levels = if random.u8(..8) == 0 { random.usize(..120) } else { 1 };
            for _ in 0..levels {
                let inner = value.take();
                *value = Value::from_iter([(key.clone(), inner)]);
            }
        }
        // Without its first step, it points into one part of the input, such as the object.
        (3, Value::String(text)) => {
            *text = source.split('/').skip(2).map(|step| format!("/{step}")).collect();
        }
        (_, Value::String(text)) => *text = mutate_text(text),
        (3 | 4, Value::Array(items)) if !items.is_empty() => {
            items.swap_remove(random.usize(..items.len()));
        }
        (5, Value::Array(items)) if !items.is_empty() => {
            items.push(items[random.usize(..items.len())].clone());
        }
        (_, Value::Array(items)) => items.insert(random.usize(..=items.len()), donor),
        (3 | 4, Value::Object(fields)) => {
            let unwanted = random.choice(fields.keys()).cloned().unwrap_or_default();
            fields.remove(&unwanted);
        }
        (5, Value::Object(fields)) => drop(fields.insert(mutate_text(&key), donor)),
        (_, Value::Object(fields)) => drop(fields.insert(key, donor)),
        (_, value) => *value = random.i8(..).into(),
    }
}

fn mutate_text(text: &str) -> String {
    let most = text.len() + 32;
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(most, 0);
    let size = fuzzer_mutate(&mut bytes, text.len(), most);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}
