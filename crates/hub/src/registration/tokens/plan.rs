//! Decides what becomes of a request for a token.

use jiff::{SignedDuration, Timestamp};

use crate::registration::{
    certificate_request::{CertificateRequest, RequestState, TokenWanted},
    holder::Holder,
};

/// EKS issues no token for longer.
const LONGEST_SECONDS: i32 = 24 * 3600;
/// Kubernetes clears away a signed request after this long, and knows nothing of our answer.
const KEEP_ANSWERED: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    Issue(&'a TokenWanted),
    DeleteAt(Timestamp),
}

/// A token is issued only once the name is recorded as the agent's.
pub(super) fn action<'a>(request: &'a CertificateRequest, holder: &Holder) -> Option<Action<'a>> {
    let wanted = request.token.as_deref().filter(|_| request.state == RequestState::Approved)?;
    let is_holder = request.user.as_ref() == Ok(&holder.user) && holder.has_token;
    if is_holder && request.expiry.is_none() {
        return Some(Action::Issue(wanted));
    }
    request.approved_at?.checked_add(KEEP_ANSWERED).ok().map(Action::DeleteAt)
}

pub(super) fn lifetime_seconds(wanted: &TokenWanted) -> i32 {
    wanted.seconds.map_or(LONGEST_SECONDS, |seconds| seconds.min(LONGEST_SECONDS))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registration::certificate_request::tests::request;

    #[test]
    fn only_the_approved_holder_of_the_name_gets_a_token() {
        let for_token = |agent, state| CertificateRequest {
            token: Some(Box::default()),
            ..request(agent, None, state)
        };
        let holder = Holder::after(&[for_token("a", RequestState::Approved)]);
        for (asked, is_issued) in [
            (for_token("a", RequestState::Approved), true),
            (for_token("a", RequestState::Pending), false),
            (for_token("a", RequestState::Refused), false),
            (for_token("b", RequestState::Approved), false),
            (request("a", None, RequestState::Approved), false),
        ] {
            assert_eq!(
                matches!(action(&asked, &holder), Some(Action::Issue(_))),
                is_issued,
                "{asked:?}"
            );
        }
    }
}
