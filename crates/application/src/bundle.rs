//! The stored form of an application's manifests.
//!
//! The manifests are lines of JSON. That text is cut into chunks, and each chunk is a Bundle. One more
//! Bundle, the index, lists them. A Bundle's name is the application's name and the digest of its
//! text before compression, so a new version of the compressor makes no new revision.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use towline_api::{application::APPLICATIONS_VERSION, work::Manifest};
use towline_control::json;

use crate::{
    limits::{Allowance, MAX_CONTENT_BYTES, MAX_OBJECT_BYTES, MAX_OBJECTS, OverLimit},
    object::ObjectId,
};

const AVERAGE_CHUNK_BYTES: usize = 16 << 10;
/// Only a single object makes a larger chunk.
const MAX_SHARED_CHUNK_BYTES: usize = 32 << 10;
/// Even if nothing compresses, the Bundle fits into the annotation that `kubectl apply` writes.
pub(crate) const MAX_CHUNK_BYTES: usize = 160 << 10;
pub(crate) const MAX_INDEX_BYTES: usize = 4 << 20;
/// Each object may end a chunk, and large ones fill further chunks.
const MAX_CHUNKS: usize = MAX_OBJECTS + 1 + MAX_CONTENT_BYTES / MAX_CHUNK_BYTES;
const DIGEST_DIGITS: usize = 32;

/// One Bundle.
#[derive(Clone, Debug, PartialEq)]
pub struct Compressed {
    pub name: String,
    pub gzip: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    version: String,
    /// The digests of the chunks, in order.
    chunks: Vec<String>,
    /// The Secrets on the hub that the manifests take their data from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

/// Each message follows the Bundle's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    #[error("holds no gzip data in base64")]
    NotGzip,
    #[error("expands past the limit of {0} KiB")]
    TooLarge(usize),
    #[error("does not match the digest in its name")]
    WrongDigest,
    #[error("is no index of an application that this version of Towline can read")]
    NoIndex,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidContent {
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error("the application's object {0} is not a line of JSON")]
    NotJson(usize),
    #[error("the application has no object")]
    Empty,
}

/// Returns the Bundles, with the index last.
pub fn pack(
    application: &str,
    objects: &[(ObjectId, Manifest)],
    secrets: Vec<String>,
) -> std::io::Result<Vec<Compressed>> {
    let mut index = Index { version: APPLICATIONS_VERSION.into(), chunks: Vec::new(), secrets };
    let mut bundles = Vec::new();
    for run in runs(objects) {
        let text: String = run.iter().flat_map(|(_, manifest)| [manifest.as_str(), "\n"]).collect();
        for chunk in text.as_bytes().chunks(MAX_CHUNK_BYTES) {
            index.chunks.push(digest(chunk));
            bundles.push(Compressed::new(application, chunk)?);
        }
    }
    // A large object can hold the same chunk twice.
    bundles.sort_by(|a, b| a.name.cmp(&b.name));
    bundles.dedup();
    bundles.push(Compressed::new(application, &serde_json::to_vec(&index)?)?);
    Ok(bundles)
}

/// The objects that share a chunk. A chunk ends where an object's name says so, with a chance that
/// follows its size. An edit, a new object or a removed one thus leaves the other chunks as they were.
fn runs(objects: &[(ObjectId, Manifest)]) -> impl Iterator<Item = &[(ObjectId, Manifest)]> {
    let mut run_bytes = 0;
    objects.chunk_by(move |(id, manifest), (_, next)| {
        let bytes = manifest.as_str().len();
        run_bytes += bytes;
        let draw = json::sha256_hex(id.to_string()).chars().take(6).collect::<String>();
        let draw = usize::from_str_radix(&draw, 16).unwrap_or(0) % AVERAGE_CHUNK_BYTES;
        let ends = draw < bytes || run_bytes + next.as_str().len() > MAX_SHARED_CHUNK_BYTES;
        if ends {
            run_bytes = 0;
        }
        !ends
    })
}

fn digest(text: &[u8]) -> String {
    let mut digest = json::sha256_hex(text);
    digest.truncate(DIGEST_DIGITS);
    digest
}

/// The application's name and the digest that a Bundle's name consists of.
pub fn split_name(bundle: &str) -> (&str, &str) {
    bundle.rsplit_once('-').unwrap_or((bundle, ""))
}

impl Compressed {
    fn new(application: &str, text: &[u8]) -> std::io::Result<Self> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text)?;
        Ok(Self { name: format!("{application}-{}", digest(text)), gzip: encoder.finish()? })
    }

    pub fn from_base64(name: &str, data: &str) -> Result<Self, Damage> {
        let gzip = BASE64_STANDARD.decode(data).map_err(|_| Damage::NotGzip)?;
        Ok(Self { name: name.to_owned(), gzip })
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.gzip)
    }

    /// Its text, if that matches its name.
    pub fn expand(&self, max_bytes: usize) -> Result<Vec<u8>, Damage> {
        let mut text = Vec::new();
        let mut decoder = GzDecoder::new(&self.gzip[..]).take(max_bytes as u64 + 1);
        decoder.read_to_end(&mut text).map_err(|_| Damage::NotGzip)?;
        if text.len() > max_bytes {
            return Err(Damage::TooLarge(max_bytes >> 10));
        }
        if digest(&text) != split_name(&self.name).1 {
            return Err(Damage::WrongDigest);
        }
        Ok(text)
    }

    pub fn is_intact(&self) -> bool {
        self.expand(MAX_INDEX_BYTES).is_ok()
    }
}

impl Index {
    pub fn read(bundle: &Compressed) -> Result<Self, Damage> {
        let index: Option<Self> = serde_json::from_slice(&bundle.expand(MAX_INDEX_BYTES)?).ok();
        let is_valid = |index: &Self| {
            index.version == APPLICATIONS_VERSION && index.chunks.len() <= MAX_CHUNKS
        };
        index.filter(is_valid).ok_or(Damage::NoIndex)
    }

    /// The names of its chunks, given its own.
    pub fn chunks<'a>(&'a self, own_name: &'a str) -> impl Iterator<Item = String> {
        let (application, _) = split_name(own_name);
        self.chunks.iter().map(move |digest| format!("{application}-{digest}"))
    }
}

/// Puts the manifests together again, from one chunk at a time.
pub(crate) struct Unpacker {
    manifests: Vec<Manifest>,
    allowance: Allowance,
    /// The start of a line that goes on in the next chunk.
    unfinished: Vec<u8>,
}

impl Unpacker {
    pub(crate) fn new() -> Self {
        Self { manifests: Vec::new(), allowance: Allowance::for_content(), unfinished: Vec::new() }
    }

    pub(crate) fn add(&mut self, chunk: &[u8]) -> Result<(), InvalidContent> {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(piece);
            if let Some(line) = self.unfinished.strip_suffix(b"\n") {
                self.allowance.take(line.len())?;
                let manifest =
                    str::from_utf8(line).ok().and_then(|line| Manifest::from_json(line).ok());
                self.manifests.push(manifest.ok_or(self.not_json())?);
                self.unfinished.clear();
            } else if self.unfinished.len() > MAX_OBJECT_BYTES {
                return Err(OverLimit::ObjectBytes.into());
            }
        }
        Ok(())
    }

    /// No objects would mean that all are to be deleted, which only deleting the application may ask.
    pub(crate) fn finish(self) -> Result<Vec<Manifest>, InvalidContent> {
        if !self.unfinished.is_empty() {
            return Err(self.not_json());
        }
        if self.manifests.is_empty() {
            return Err(InvalidContent::Empty);
        }
        Ok(self.manifests)
    }

    fn not_json(&self) -> InvalidContent {
        InvalidContent::NotJson(self.manifests.len() + 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn object(number: usize, text: &str) -> (ObjectId, Manifest) {
        let object = json!({ "kind": "ConfigMap", "metadata": { "name": format!("c{number}") }, "data": text });
        (ObjectId::of(&object), Manifest::new(&object).unwrap())
    }

    fn unpack(bundles: &[Compressed]) -> Result<Vec<Manifest>, InvalidContent> {
        let last = bundles.last().unwrap();
        let mut unpacker = Unpacker::new();
        for name in Index::read(last).unwrap().chunks(&last.name) {
            let chunk = bundles.iter().find(|bundle| bundle.name == name).unwrap();
            unpacker.add(&chunk.expand(MAX_CHUNK_BYTES).unwrap())?;
        }
        unpacker.finish()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_packed_comes_back(sizes in prop::collection::vec(prop_oneof![9 => 0..3000_usize, 1 => 0..200_000_usize], 1..20)) {
            let objects: Vec<_> = sizes.iter().enumerate().map(|(number, size)| object(number, &"é\n".repeat(*size))).collect();
            let manifests: Vec<_> = objects.iter().map(|(_, manifest)| manifest.clone()).collect();
            prop_assert_eq!(unpack(&pack("my-app", &objects, Vec::new()).unwrap()), Ok(manifests));
        }

        #[test]
        fn a_change_of_one_object_leaves_nearly_all_chunks(place in 0..300_usize, removes: bool) {
            let mut objects: Vec<_> = (0..300).map(|number| object(number, &"x".repeat(2000))).collect();
            let before = pack("app", &objects, Vec::new()).unwrap();
            if removes {
                objects.remove(place);
            } else {
                objects[place] = object(place, "new");
            }
            let after = pack("app", &objects, Vec::new()).unwrap();
            prop_assert!(before.len() > 30);
            prop_assert!(after.iter().filter(|bundle| !before.contains(bundle)).count() <= 4);
        }
    }

    #[test]
    fn a_damaged_bundle_says_how() {
        let good = Compressed::new("app", b"{}\n").unwrap();
        let other = Compressed::new("app", &[0; 2048]).unwrap();
        let with = |gzip: &[u8]| Compressed { gzip: gzip.into(), ..good.clone() };
        assert_eq!(with(&good.gzip[..12]).expand(9999), Err(Damage::NotGzip));
        assert_eq!(with(&other.gzip).expand(9999), Err(Damage::WrongDigest));
        assert_eq!(other.expand(1024), Err(Damage::TooLarge(1)));
        assert_eq!(Index::read(&good), Err(Damage::NoIndex));
        let endless = json!({ "version": "1", "chunks": vec!["a"; MAX_CHUNKS + 1] }).to_string();
        let endless = Compressed::new("app", endless.as_bytes()).unwrap();
        assert_eq!(Index::read(&endless), Err(Damage::NoIndex));
    }

    #[test]
    fn content_past_a_limit_or_cut_short_is_refused() {
        let unpack = |chunk: &[u8], times: usize| {
            let mut unpacker = Unpacker::new();
            (0..times).try_for_each(|_| unpacker.add(chunk))?;
            unpacker.finish().map(|manifests| manifests.len())
        };
        assert_eq!(unpack(b"{}\n", 10_001), Ok(10_001));
        assert_eq!(unpack(b"{}\n", 10_002), Err(OverLimit::Objects.into()));
        assert_eq!(unpack(&[b' '; 1 << 20], 4), Err(OverLimit::ObjectBytes.into()));
        assert_eq!(unpack(b"{}\n{", 1), Err(InvalidContent::NotJson(2)));
        assert_eq!(unpack(b"", 1), Err(InvalidContent::Empty));
    }
}
