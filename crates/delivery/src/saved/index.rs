//! Decides which Secret holds which piece of which work. A piece's key names its work and version,
//! so the keys are the whole index.

use std::collections::BTreeMap;

use towline_control::json;

/// A change rewrites a whole Secret, so each stays well under the limit of 1 MiB.
pub(super) const SECRET_BYTES: usize = 512 * 1024;
/// This bounds the number of keys in one Secret.
const LEAST_PIECE_BYTES: usize = 2048;
const HASH_CHARS: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Index {
    pieces: BTreeMap<Box<str>, Place>,
    /// How full each Secret is.
    used: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Place {
    secret: usize,
    bytes: usize,
}

/// By the Secret's number, the keys to set or remove.
pub(super) type Edits = BTreeMap<usize, BTreeMap<String, Option<Vec<u8>>>>;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the agent's Secrets for saved works are full")]
pub(super) struct Full;

/// The start of every key of a work.
pub(super) fn work_prefix(name: &str) -> String {
    format!("{}.", short_hash(name))
}

/// The start of every key of one version of a work.
pub(super) fn version_prefix(name: &str, version: &str) -> String {
    format!("{}{}.", work_prefix(name), short_hash(version))
}

fn short_hash(text: &str) -> String {
    json::sha256_hex(text).chars().take(HASH_CHARS).collect()
}

impl Index {
    /// Takes in the next Secret's keys, each with the size of its value.
    pub(super) fn add_secret(&mut self, keys: impl Iterator<Item = (String, usize)>) {
        let secret = self.used.len();
        self.used.push(0);
        for (key, bytes) in keys {
            self.insert(key, secret, bytes);
        }
    }

    pub(super) fn secret_count(&self) -> usize {
        self.used.len()
    }

    /// Whether every piece of that version is stored.
    pub(super) fn has(&self, version_prefix: &str) -> bool {
        let keys: Vec<_> = self.keys_under(version_prefix).collect();
        keys.last().is_some_and(|key| key.ends_with(&format!("-of-{}", keys.len())))
    }

    /// Removes the works whose prefixes fail the test.
    pub(super) fn retain(&mut self, is_wanted: impl Fn(&str) -> bool, edits: &mut Edits) {
        let prefixes = self.pieces.keys().map(|key| key.get(..=HASH_CHARS).unwrap_or(key));
        let unwanted: Vec<_> = prefixes.filter(|it| !is_wanted(it)).map(str::to_owned).collect();
        for prefix in unwanted {
            self.remove(&prefix, edits);
        }
    }

    pub(super) fn remove(&mut self, prefix: &str, edits: &mut Edits) {
        let keys: Vec<String> = self.keys_under(prefix).map(str::to_owned).collect();
        for key in keys {
            let Some(Place { secret, bytes }) = self.pieces.remove(&*key) else { continue };
            self.used[secret] -= bytes;
            edits.entry(secret).or_default().insert(key, None);
        }
    }

    /// Puts each piece into the first Secret with room. A work that does not fit is left out whole.
    pub(super) fn put(
        &mut self,
        version_prefix: &str,
        content: &[u8],
        max_secrets: usize,
        edits: &mut Edits,
    ) -> Result<(), Full> {
        let count = content.len().div_ceil(SECRET_BYTES);
        for (number, piece) in content.chunks(SECRET_BYTES).enumerate() {
            let needed = piece.len().max(LEAST_PIECE_BYTES);
            let with_room = self.used.iter().position(|used| used + needed <= SECRET_BYTES);
            let secret = with_room.unwrap_or(self.used.len());
            if secret == max_secrets {
                self.remove(version_prefix, edits);
                return Err(Full);
            }
            if with_room.is_none() {
                self.used.push(0);
            }
            let key = format!("{version_prefix}{number:02}-of-{count}");
            self.insert(key.clone(), secret, piece.len());
            edits.entry(secret).or_default().insert(key, Some(piece.to_vec()));
        }
        Ok(())
    }

    fn insert(&mut self, key: String, secret: usize, bytes: usize) {
        let bytes = bytes.max(LEAST_PIECE_BYTES);
        self.used[secret] += bytes;
        self.pieces.insert(key.into(), Place { secret, bytes });
    }

    fn keys_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let from_prefix = self.pieces.range(Box::<str>::from(prefix)..).map(|(key, _)| &**key);
        from_prefix.take_while(move |key| key.starts_with(prefix))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAX_SECRETS: usize = 4;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn a_work_is_stored_whole_or_not_at_all_and_no_secret_overflows(
            steps in prop::collection::vec((0..4u8, 1..3 * SECRET_BYTES), 1..12)
        ) {
            let mut index = Index::default();
            let mut secrets = vec![BTreeMap::<String, usize>::new(); MAX_SECRETS];
            for (version, (work, size)) in steps.into_iter().enumerate() {
                let mut edits = Edits::new();
                let name = work.to_string();
                let prefix = version_prefix(&name, &version.to_string());
                index.remove(&work_prefix(&name), &mut edits);
                let fits = index.put(&prefix, &vec![0; size], MAX_SECRETS, &mut edits).is_ok();
                for (secret, keys) in edits {
                    for (key, piece) in keys {
                        match piece {
                            Some(piece) => secrets[secret].insert(key, piece.len()),
                            None => secrets[secret].remove(&key),
                        };
                    }
                }

                let mut reread = Index::default();
                for keys in &secrets {
                    prop_assert!(keys.values().sum::<usize>() <= SECRET_BYTES);
                    reread.add_secret(keys.clone().into_iter());
                }
                prop_assert_eq!(reread.has(&prefix), fits);
                let own = secrets.iter().flatten().filter(|(key, _)| key.starts_with(&work_prefix(&name)));
                prop_assert_eq!(own.map(|(_, bytes)| bytes).sum::<usize>(), if fits { size } else { 0 });
            }
        }
    }
}
