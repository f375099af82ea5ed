//! Who makes a request, and under which name the cluster sees them.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use towline_api::access::HUB_PREFIX;

use crate::refusal::Refusal;

const USER_FIELD: HeaderName = HeaderName::from_static("towline-user");
const GROUP_FIELD: HeaderName = HeaderName::from_static("towline-group");
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b':').remove(b'-').remove(b'.').remove(b'@');
const ANONYMOUS: &str = "system:anonymous";

/// A user of the hub, under the hub's own names.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Identity {
    pub(crate) user: String,
    pub(crate) groups: Vec<String>,
}

impl Identity {
    /// The fields that carry it through a tunnel.
    pub(crate) fn to_fields(&self) -> HeaderMap {
        let mut fields = HeaderMap::new();
        let groups = self.groups.iter().map(|group| (GROUP_FIELD, group));
        for (field, name) in [(USER_FIELD, &self.user)].into_iter().chain(groups) {
            // Percent-encoded text is always a valid value.
            if let Ok(value) = utf8_percent_encode(name, ESCAPED).to_string().try_into() {
                fields.append(field, value);
            }
        }
        fields
    }

    pub(crate) fn from_fields(fields: &HeaderMap) -> Result<Self, Refusal> {
        let decode = |value: &HeaderValue| {
            let name = percent_decode(value.as_bytes()).decode_utf8();
            name.map(String::from).map_err(|_| Refusal::UnusableName)
        };
        let users: Vec<_> = fields.get_all(USER_FIELD).iter().collect();
        let [user] = users[..] else { return Err(Refusal::NoUser) };
        let groups = fields.get_all(GROUP_FIELD).iter().map(decode).collect::<Result<_, _>>()?;
        Ok(Self { user: decode(user)?, groups })
    }

    /// The headers with which the agent acts as this user. Every name gets the prefix, so that no
    /// name on the hub means anything on the cluster until its owner binds it.
    pub(crate) fn to_impersonation(&self) -> Result<HeaderMap, Refusal> {
        if self.user.is_empty() || self.user == ANONYMOUS {
            return Err(Refusal::NoUser);
        }
        let mut headers = HeaderMap::new();
        let groups = self.groups.iter().map(|group| ("impersonate-group", group));
        for (header, name) in [("impersonate-user", &self.user)].into_iter().chain(groups) {
            // A server drops the blanks at the end of a value, which would give another name.
            if name.ends_with([' ', '\t']) {
                return Err(Refusal::UnusableName);
            }
            let value = HeaderValue::from_bytes(format!("{HUB_PREFIX}{name}").as_bytes());
            headers.append(header, value.map_err(|_| Refusal::UnusableName)?);
        }
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::headers::tests::map;

    #[test]
    fn a_stream_without_exactly_one_real_user_is_refused() {
        for fields in [
            &[("towline-group", "system:masters")][..],
            &[("towline-user", "")],
            &[("towline-user", "system%3Aanonymous")],
            &[("towline-user", "ada"), ("towline-user", "root")],
            &[("towline-user", "ada%0D%0AImpersonate-Group: system:masters")],
            &[("towline-user", "ada%20")],
            &[("towline-user", "ada"), ("towline-group", "%ff")],
        ] {
            let headers = Identity::from_fields(&map(fields)).and_then(|it| it.to_impersonation());
            assert!(headers.is_err(), "{fields:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_name_arrives_whole_and_prefixed(user: String, groups: Vec<String>) {
            let identity = Identity { user, groups };
            prop_assert_eq!(&Identity::from_fields(&identity.to_fields()).unwrap(), &identity);
            if let Ok(headers) = identity.to_impersonation() {
                let names = [&identity.user].into_iter().chain(&identity.groups);
                let expected: Vec<_> = names.map(|name| format!("towline:hub:{name}")).collect();
                let sent = headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
                prop_assert_eq!(sent.collect::<Vec<_>>(), expected);
            }
        }
    }
}
