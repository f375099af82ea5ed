//! Decides which of a cluster's pending requests `accept` may approve. It sends no request itself.

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    cluster::ManagedCluster,
    credentials,
    names::{self, RETURNING_ANNOTATION},
};
use towline_control::Key;

use crate::registration::{
    addon_access,
    certificate_request::{CertificateRequest, InvalidRequest, RequestState},
    holder::Holder,
    was_accepted,
};

/// What the person has said beyond the cluster's name.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Give a name that is in use to another cluster or another key.
    pub replace: bool,
    /// Consider only these: by agent name, user name or request name.
    pub requesters: Vec<String>,
}

/// What `accept` is about to do.
pub struct Acceptance {
    /// Nothing if the cluster has a certificate already.
    pub applicant: Option<Applicant>,
    /// Requests that are left pending, each with the reason.
    pub passed_over: Vec<String>,
    /// The earlier certificates that will work, in words.
    pub lets_back_in: Option<String>,
    /// The role bindings that a denial deleted, and that are made again.
    pub restores: Vec<String>,
    pub(super) request: Option<CertificateRequest>,
    /// The name is in use under another user.
    pub(super) takes_over: bool,
    pub(super) ends_pending_denial: bool,
}

/// An agent that asks for a certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Applicant {
    /// The user that it would become.
    pub user: String,
    /// The credentials that it asks with.
    pub requester: String,
    pub requester_groups: Vec<String>,
    pub request: String,
    pub cluster_uid: Option<String>,
    /// The agent that loses the name to it.
    pub replaces: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster is being removed")]
    Leaving,
    #[error("no valid request to join is pending{}", passed_over.iter().map(|p| format!("\n  {p}")).collect::<String>())]
    NoRequest { passed_over: Vec<String> },
    #[error("there are several requests for this name; give one's name to --requesters:\n  {}", .0.join("\n  "))]
    Several(Vec<String>),
    #[error("the name is in use, and {0}")]
    Taken(String),
}

/// Why a pending request is no candidate for approval.
#[derive(Debug, thiserror::Error)]
enum Ineligible<'a> {
    #[error("{0}")]
    Invalid(&'a InvalidRequest),
    #[error("it is not in --requesters")]
    NotChosen,
    #[error("it was sent by {0:?}, an agent or an add-on")]
    SentByCluster(&'a str),
    #[error(
        "an old certificate for {0:?} would keep working; start the agent with another --agent-id"
    )]
    UserNameReused(&'a str),
}

pub(super) fn choose(
    cluster: &ManagedCluster,
    holder: &Holder,
    requests: &[CertificateRequest],
    choice: &Choice,
    now: Timestamp,
) -> Result<Acceptance, Refusal> {
    if cluster.metadata.deletion_timestamp.is_some() {
        return Err(Refusal::Leaving);
    }
    let mut passed_over = Vec::new();
    let mut candidates = Vec::new();
    for request in requests {
        if request.state != RequestState::Pending || request.is_renewal() {
            continue;
        }
        match check_eligible(request, holder, choice) {
            Ok(user) => candidates.push((user, request)),
            Err(reason) => {
                passed_over.push(format!("request {} is left pending: {reason}", request.name));
            }
        }
    }
    // This holds even under one user name, since whoever can list requests can copy a subject.
    if candidates.len() > 1 {
        let described = candidates.iter().map(|(_, request)| describe(request));
        return Err(Refusal::Several(described.collect()));
    }
    let Some((user, request)) = candidates.pop() else {
        return accept_without_request(cluster, holder, choice, passed_over, now);
    };
    if is_sent_by_retired(request, holder) && choice.requesters.is_empty() {
        passed_over.push(format!(
            "request {0} is left pending: it was sent with the retired certificate, so whoever \
             else has that could have sent it. If it is the cluster's own, pass --requesters {0}",
            request.name
        ));
        return Err(Refusal::NoRequest { passed_over });
    }
    let conflict = name_conflict(cluster, holder, request, now);
    if let Some(conflict) = conflict
        && !choice.replace
    {
        return Err(Refusal::Taken(conflict.explain(request, holder)));
    }
    let keeps_user = *user == holder.user;
    let replaces_user = !keeps_user && !holder.user.is_empty();
    let applicant = Applicant {
        user: user.clone(),
        requester: request.requester.name.clone(),
        requester_groups: request.requester.groups.clone(),
        request: request.name.clone(),
        cluster_uid: request.cluster_uid.clone(),
        replaces: replaces_user.then(|| holder.user.clone()),
    };
    let lets_back_in = keeps_user && holder.has_valid_certificate(now);
    Ok(Acceptance {
        applicant: Some(applicant),
        passed_over,
        lets_back_in: lets_back_in.then(|| describe_certificates(holder, now)),
        restores: withdrawn_bindings(holder),
        request: Some(request.clone()),
        takes_over: conflict.is_some() && !keeps_user,
        ends_pending_denial: holder.denial_pending,
    })
}

/// Accepting with no approval serves only those who already have a certificate for the name.
fn accept_without_request(
    cluster: &ManagedCluster,
    holder: &Holder,
    choice: &Choice,
    mut passed_over: Vec<String>,
    now: Timestamp,
) -> Result<Acceptance, Refusal> {
    if holder.is_retired() && !holder.last_retired.is_empty() && passed_over.is_empty() {
        passed_over.push(format!(
            "the agent is retired, and asks again by itself only while its bootstrap token is \
             valid. An older agent takes up to ten minutes to ask. \
             If no request comes, give it a new token, or run: \
             towline deny {} --retire --allow-rejoin",
            cluster.name_any()
        ));
    }
    let claims_to_return =
        holder.sole_user().is_none() && cluster.annotations().contains_key(RETURNING_ANNOTATION);
    let has_certificate = holder.has_unknown_agent() || !holder.user.is_empty() || claims_to_return;
    if !has_certificate || choice.replace || !choice.requesters.is_empty() {
        return Err(Refusal::NoRequest { passed_over });
    }
    let is_denied = !cluster.spec.hub_accepts_client || holder.denial_pending;
    Ok(Acceptance {
        applicant: None,
        passed_over,
        lets_back_in: is_denied.then(|| describe_certificates(holder, now)),
        restores: withdrawn_bindings(holder),
        request: None,
        takes_over: false,
        ends_pending_denial: holder.denial_pending,
    })
}

/// Why a request needs `--replace`.
#[derive(Clone, Copy)]
enum NameConflict {
    OtherCluster,
    SecondKey,
    /// The retired agent's user name is unknown, so the request could have the same one.
    RetiredUnknown,
}

/// It goes by the stored holder, since a cluster writes its own status and lease.
fn name_conflict(
    cluster: &ManagedCluster,
    holder: &Holder,
    request: &CertificateRequest,
    now: Timestamp,
) -> Option<NameConflict> {
    if holder.is_retired() && holder.retired_unknown {
        return Some(NameConflict::RetiredUnknown);
    }
    let is_same_user = request.user.as_ref() == Ok(&holder.user);
    let is_same_cluster = match &holder.cluster_uid {
        Some(known) => request.cluster_uid.as_ref() == Some(known),
        None => is_same_user,
    };
    let is_valid = holder.has_valid_certificate(now);
    if !is_same_cluster {
        let is_known = !holder.user.is_empty() || holder.cluster_uid.is_some();
        let is_in_use =
            holder.has_unknown_agent() || is_valid || (is_known && was_accepted(cluster));
        return is_in_use.then_some(NameConflict::OtherCluster);
    }
    // A denied agent is not at work, and a new user name ends its certificate.
    let is_denied = was_accepted(cluster) && !cluster.spec.hub_accepts_client;
    let succeeds_denied_agent = is_denied && !is_same_user;
    (is_valid && !succeeds_denied_agent).then_some(NameConflict::SecondKey)
}

impl NameConflict {
    fn explain(self, request: &CertificateRequest, holder: &Holder) -> String {
        let problem = match (self, holder.expiry) {
            (Self::OtherCluster, _) => "is not known to be the same cluster".into(),
            (Self::RetiredUnknown, _) => {
                return format!(
                    "the hub has no record of the retired agent's user name. If {} has the same one, \
                     the retired certificate works again. Make sure that the name is new, then pass --replace",
                    describe(request)
                );
            }
            (Self::SecondKey, Some(expiry)) => {
                format!(
                    "asks with a second key, while the present certificate lasts until {expiry}"
                )
            }
            (Self::SecondKey, None) => {
                "asks with a second key, while the present certificate may be valid".into()
            }
        };
        let effect = if request.user.as_ref() == Ok(&holder.user) {
            "to let both keys act for the cluster"
        } else {
            "to give it the name and cut the other off"
        };
        format!(
            "{} {problem}. Pass --replace {effect}, or refuse it with: kubectl certificate deny {}",
            describe(request),
            request.name
        )
    }
}

/// The earlier certificates that work once the cluster is accepted.
fn describe_certificates(holder: &Holder, now: Timestamp) -> String {
    let whose = match holder.sole_user() {
        Some(user) => format!("every certificate of {user}"),
        None if holder.user.is_empty() => "every certificate ever issued for this name".into(),
        None => {
            format!("every certificate ever issued for this name, such as those of {}", holder.user)
        }
    };
    match holder.expiry {
        Some(expiry) if now < expiry => format!("{whose} (valid until {expiry})"),
        Some(expiry) => format!("{whose} (the last on record ran out at {expiry})"),
        None => whose,
    }
}

fn withdrawn_bindings(holder: &Holder) -> Vec<String> {
    let keys = holder.withdrawn_bindings.iter().map(Key::of_json);
    keys.map(|key| addon_access::describe(&key)).collect()
}

/// Returns the user that the request asks to become.
fn check_eligible<'a>(
    request: &'a CertificateRequest,
    holder: &Holder,
    choice: &Choice,
) -> Result<&'a String, Ineligible<'a>> {
    let user = request.user.as_ref().map_err(Ineligible::Invalid)?;
    let is_chosen = |name: &String| {
        name == user || *name == request.name || user.ends_with(&format!(":{name}"))
    };
    let is_other_cluster = match (&holder.cluster_uid, &request.cluster_uid) {
        (Some(known), Some(stated)) => known != stated,
        _ => false,
    };
    let is_rejoin = holder.is_retired() && is_sent_by_retired(request, holder);
    let is_sent_by_cluster = request.sender().starts_with(&names::cluster_group(""))
        || credentials::recovering_cluster(&request.requester.name).is_some();
    let is_recovery = request.is_recovery() && (*user == holder.user || holder.has_unknown_agent());
    if !choice.requesters.is_empty() && !choice.requesters.iter().any(is_chosen) {
        Err(Ineligible::NotChosen)
    } else if is_sent_by_cluster && !is_rejoin && !is_recovery {
        Err(Ineligible::SentByCluster(&request.requester.name))
    } else if holder.retired.contains(user) || (*user == holder.user && is_other_cluster) {
        Err(Ineligible::UserNameReused(user))
    } else {
        Ok(user)
    }
}

fn is_sent_by_retired(request: &CertificateRequest, holder: &Holder) -> bool {
    holder.rejoining_user() == Some(&request.sender())
}

fn describe(request: &CertificateRequest) -> String {
    let user = request.user.as_deref().unwrap_or_default();
    let uid = request.cluster_uid.as_deref().unwrap_or("unknown");
    format!("{user:?} (request {}, kube-system UID {uid:?})", request.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registration::certificate_request::tests::request;

    #[derive(Debug, PartialEq)]
    enum Decision {
        /// With the name of the request.
        Approve(String),
        AcceptOnly,
        Leaving,
        NoRequest,
        Several,
        Taken,
    }

    fn approve(request: &str) -> Decision {
        Decision::Approve(request.into())
    }

    fn outcome(accepted: bool, requests: &[CertificateRequest], choice: &Choice) -> Decision {
        let mut cluster = ManagedCluster::default();
        cluster.spec.hub_accepts_client = accepted;
        decide(&cluster, &Holder::after(requests), requests, choice)
    }

    fn decide(
        cluster: &ManagedCluster,
        holder: &Holder,
        requests: &[CertificateRequest],
        choice: &Choice,
    ) -> Decision {
        match choose(cluster, holder, requests, choice, Timestamp::UNIX_EPOCH) {
            Ok(Acceptance { applicant: Some(applicant), .. }) => approve(&applicant.request),
            Ok(Acceptance { applicant: None, .. }) => Decision::AcceptOnly,
            Err(Refusal::Leaving) => Decision::Leaving,
            Err(Refusal::NoRequest { .. }) => Decision::NoRequest,
            Err(Refusal::Several(_)) => Decision::Several,
            Err(Refusal::Taken(_)) => Decision::Taken,
        }
    }

    #[test]
    fn one_applicant_is_approved_and_two_need_a_choice() {
        let both =
            [request("a", None, RequestState::Pending), request("b", None, RequestState::Pending)];
        let only_b = Choice { requesters: vec!["b".into()], ..Choice::default() };
        assert_eq!(outcome(false, &[], &Choice::default()), Decision::NoRequest);
        assert_eq!(outcome(false, &both[..1], &Choice::default()), approve("c-a"));
        assert_eq!(outcome(false, &both, &Choice::default()), Decision::Several);
        assert_eq!(outcome(false, &both, &only_b), approve("c-b"));
    }

    #[test]
    fn a_copied_subject_is_never_approved_in_the_originals_place() {
        let mut both =
            [request("a", None, RequestState::Pending), request("a", None, RequestState::Pending)];
        both[1].name = "copy".into();
        assert_eq!(outcome(false, &both, &Choice::default()), Decision::Several);
        both[1].requester.name = names::agent_user("other", "b");
        assert_eq!(outcome(false, &both, &Choice::default()), approve("c-a"));
    }

    #[test]
    fn a_taken_name_goes_to_another_key_only_with_replace() {
        let replace = Choice { replace: true, ..Choice::default() };
        for (agent, uid, choice, expected) in [
            ("new", Some("1"), &Choice::default(), Decision::Taken),
            ("new", Some("1"), &replace, approve("c-new")),
            ("new", Some("2"), &Choice::default(), Decision::Taken),
            ("new", None, &Choice::default(), Decision::Taken),
            ("new", Some("2"), &replace, approve("c-new")),
            ("old", Some("1"), &Choice::default(), Decision::Taken),
            ("old", None, &Choice::default(), Decision::Taken),
            ("old", None, &replace, approve("c-old")),
            ("old", Some("2"), &replace, Decision::NoRequest),
        ] {
            let requests = [
                request("old", Some("1"), RequestState::Approved),
                request(agent, uid, RequestState::Pending),
            ];
            assert_eq!(outcome(true, &requests, choice), expected, "{agent} {uid:?}");
        }
    }

    #[test]
    fn a_certificate_that_has_run_out_holds_the_name_only_for_its_cluster() {
        let mut old = request("old", Some("1"), RequestState::Approved);
        old.expiry = Some(Timestamp::UNIX_EPOCH);
        for (uid, expected) in [(Some("1"), approve("c-old")), (None, Decision::Taken)] {
            let requests = [old.clone(), request("old", uid, RequestState::Pending)];
            assert_eq!(outcome(true, &requests, &Choice::default()), expected, "{uid:?}");
        }
    }

    #[test]
    fn a_retired_name_waits_for_a_new_agent_of_the_same_cluster() {
        let mut cluster = ManagedCluster::default();
        cluster.spec.hub_accepts_client = true;
        let mut holder = Holder::after(&[request("old", Some("1"), RequestState::Approved)]);
        holder.retire(true);
        let plain = |requests: &[CertificateRequest]| {
            decide(&cluster, &holder, requests, &Choice::default())
        };
        assert_eq!(plain(&[]), Decision::NoRequest);
        assert_eq!(plain(&[request("old", Some("1"), RequestState::Pending)]), Decision::NoRequest);
        assert_eq!(plain(&[request("new", Some("2"), RequestState::Pending)]), Decision::Taken);
        let mut new = [request("new", Some("1"), RequestState::Pending)];
        assert_eq!(plain(&new), approve("c-new"));

        new[0].requester.name = names::agent_user("c", "old");
        assert_eq!(plain(&new), Decision::NoRequest);
        let named = Choice { requesters: vec!["c-new".into()], ..Choice::default() };
        assert_eq!(decide(&cluster, &holder, &new, &named), approve("c-new"));
        holder.retire(false);
        assert_eq!(decide(&cluster, &holder, &new, &named), Decision::NoRequest);
    }

    #[test]
    fn a_retired_agent_of_unknown_name_is_followed_only_with_replace() {
        let joined = towline_api::Condition::new(towline_api::cluster::JOINED, true, "Joined", "");
        let mut cluster = ManagedCluster::default();
        cluster.status.get_or_insert_default().conditions.set(joined, Timestamp::UNIX_EPOCH);
        let mut holder = Holder::default();
        holder.notice_unknown_agent(&cluster);
        holder.retire(false);
        let requests = [request("any", None, RequestState::Pending)];
        let replace = Choice { replace: true, ..Choice::default() };
        assert_eq!(decide(&cluster, &holder, &requests, &Choice::default()), Decision::Taken);
        assert_eq!(decide(&cluster, &holder, &requests, &replace), approve("c-any"));
    }

    #[test]
    fn a_cluster_with_a_certificate_needs_no_request() {
        assert_eq!(
            outcome(false, &[request("a", None, RequestState::Approved)], &Choice::default()),
            Decision::AcceptOnly
        );
    }
}
