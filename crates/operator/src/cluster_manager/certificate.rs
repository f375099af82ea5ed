//! The certificate of a hub's access API, and the private authority that issues it.

use jiff::{SignedDuration, Timestamp};
use towline_access::{installation::certificate_profile, server::ServingCertificate};
use towline_control::{Key, Manifest};
use towline_hub::NAMESPACE;
use towline_pki::{Authority, Issued};

use crate::secrets::Data;

const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const RENEW_WITH_LEFT: SignedDuration = SignedDuration::from_hours(120 * 24);

pub(super) struct AccessCertificate {
    authority: Issued,
    pub(super) serving: ServingCertificate,
}

/// No pod mounts this Secret.
pub(super) fn authority_key() -> Key {
    Key::new(NAMESPACE, "towline-access-ca")
}

pub(super) fn serving_key() -> Key {
    Key::new(NAMESPACE, "towline-access-tls")
}

impl AccessCertificate {
    /// Keeps what the two Secrets hold while it is good. Only the APIServices trust the authority,
    /// so a new one shuts nobody out.
    pub(super) fn renewed(
        authority: &Data,
        serving: &Data,
        now: Timestamp,
    ) -> Result<Self, towline_pki::Error> {
        let lasts = |end: Timestamp| end.duration_since(now) > RENEW_WITH_LEFT;
        let authority =
            match Authority::load(authority.bytes("tls.crt"), authority.bytes("tls.key")) {
                Ok(stored) if lasts(stored.not_after()) => stored,
                _ => Authority::generate("towline-access-ca")?,
            };
        let profile = certificate_profile();
        let mut issued = Issued {
            certificate: serving.text("tls.crt").into(),
            key: serving.text("tls.key").into(),
        };
        if !authority.vouches_until(&issued, &profile).is_some_and(lasts) {
            issued = authority.issue(&profile, now, LIFETIME)?;
        }
        let authority = authority.own().clone();
        let Issued { certificate, key } = issued;
        Ok(Self {
            serving: ServingCertificate {
                certificate,
                key,
                authority: authority.certificate.clone(),
            },
            authority,
        })
    }

    pub(super) fn secrets(&self) -> [Manifest; 2] {
        let mut authority = Data::default();
        authority.set("tls.crt", &*self.authority.certificate);
        authority.set("tls.key", &*self.authority.key);
        let mut serving = Data::default();
        for (name, contents) in self.serving.files() {
            serving.set(name, contents);
        }
        [authority.into_secret(&authority_key()), serving.into_secret(&serving_key())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_certificate_is_renewed_in_time_under_the_same_authority() {
        let now = Timestamp::now();
        let first = AccessCertificate::renewed(&Data::default(), &Data::default(), now).unwrap();
        let [authority, serving] = first.secrets().map(|secret| Data::read(&secret.body).unwrap());
        let days = |count: i64| now + SignedDuration::from_hours(count * 24);
        for (stored_authority, time, keeps_authority, keeps_certificate) in [
            (&authority, days(240), true, true),
            (&authority, days(250), true, false),
            (&authority, days(3600), false, false),
            (&Data::default(), now, false, false),
        ] {
            let next =
                AccessCertificate::renewed(stored_authority, &serving, time).unwrap().serving;
            assert_eq!(next.authority == first.serving.authority, keeps_authority, "{time}");
            assert_eq!(next.certificate == first.serving.certificate, keeps_certificate, "{time}");
        }
    }
}
