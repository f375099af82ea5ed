//! Encrypts a secret to the key of a certificate request, with HPKE (RFC 9180).

use hpke::{
    Deserializable, Kem, OpModeR, OpModeS, Serializable, aead::AesGcm128, kdf::HkdfSha256,
    kem::DhP256HkdfSha256 as P256,
};

use crate::PrivateKey;

/// It keeps these messages apart from any other use of the key.
const PURPOSE: &[u8] = b"towline.dev/agent-token";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SealError {
    #[error("its key is not a P-256 key")]
    UnsupportedKey,
    #[error("it was encrypted for another key")]
    OtherKey,
}

/// `public_key` is a point, as [`Request`](crate::Request) has it.
pub fn seal(public_key: &[u8], secret: &[u8]) -> Result<Vec<u8>, SealError> {
    let sealed = <P256 as Kem>::PublicKey::from_bytes(public_key).and_then(|recipient| {
        hpke::single_shot_seal::<AesGcm128, HkdfSha256, P256>(
            &OpModeS::Base,
            &recipient,
            PURPOSE,
            secret,
            &[],
        )
    });
    let (encapsulated, ciphertext) = sealed.map_err(|_| SealError::UnsupportedKey)?;
    Ok([&encapsulated.to_bytes()[..], &ciphertext].concat())
}

impl PrivateKey {
    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, SealError> {
        let open = || {
            let (encapsulated, ciphertext) =
                sealed.split_at_checked(<P256 as Kem>::EncappedKey::size())?;
            let encapsulated = Deserializable::from_bytes(encapsulated).ok()?;
            let key = Deserializable::from_bytes(&self.secret.to_bytes()).ok()?;
            hpke::single_shot_open::<AesGcm128, HkdfSha256, P256>(
                &OpModeR::Base,
                &key,
                &encapsulated,
                PURPOSE,
                ciphertext,
                &[],
            )
            .ok()
        };
        open().ok_or(SealError::OtherKey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recipient_opens_a_whole_message() {
        let key = PrivateKey::generate().unwrap();
        let sealed = seal(&key.public_key(), b"token").unwrap();
        assert_eq!(key.unseal(&sealed).unwrap(), b"token");
        assert_eq!(PrivateKey::generate().unwrap().unseal(&sealed), Err(SealError::OtherKey));
        for length in [0, 10, 65, sealed.len() - 1] {
            assert_eq!(key.unseal(&sealed[..length]), Err(SealError::OtherKey));
        }
        assert_eq!(seal(b"no point", b"token"), Err(SealError::UnsupportedKey));
    }
}
