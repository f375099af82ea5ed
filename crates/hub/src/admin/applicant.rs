//! Which of a cluster's pending requests `accept` may approve.

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    cluster::ManagedCluster,
    names::{self, RETURNING_ANNOTATION},
};
use towline_control::Key;

use super::Acceptance;
use crate::registration::{
    addon_access,
    holder::Holder,
    request::{Request, State},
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

pub(super) fn choose(
    cluster: &ManagedCluster,
    holder: &Holder,
    requests: &[Request],
    choice: &Choice,
    now: Timestamp,
) -> Result<Acceptance, Refusal> {
    if cluster.metadata.deletion_timestamp.is_some() {
        return Err(Refusal::Leaving);
    }
    let mut passed_over = Vec::new();
    let mut candidates = Vec::new();
    for request in requests.iter().filter(|r| r.state == State::Pending && !r.is_renewal()) {
        match eligible(request, holder, choice) {
            Ok(user) => candidates.push((user, request)),
            Err(reason) => {
                passed_over.push(format!("request {} is left pending: {reason}", request.name))
            }
        }
    }
    // Even under one user name: whoever can list requests can copy its subject.
    if candidates.len() > 1 {
        return Err(Refusal::Several(
            candidates.iter().map(|(_, request)| describe(request)).collect(),
        ));
    }
    let Some((user, request)) = candidates.pop() else {
        // Accepting with no approval serves only those who have a certificate for the name.
        let says_so = holder.sole_user().is_none()
            && cluster.annotations().contains_key(RETURNING_ANNOTATION);
        let has_certificate = holder.has_unknown_agent() || !holder.user.is_empty() || says_so;
        if holder.is_retired() && !holder.last_retired.is_empty() && passed_over.is_empty() {
            passed_over.push(format!(
                "the agent is retired, and asks again by itself only while its bootstrap token is \
                 valid. An older agent takes up to ten minutes to ask. \
                 If no request comes, give it a new token, or run: \
                 towline deny {} --retire --allow-rejoin",
                cluster.name_any()
            ));
        }
        if !has_certificate || choice.replace || !choice.requesters.is_empty() {
            return Err(Refusal::NoRequest { passed_over });
        }
        let is_shut_out = !cluster.spec.hub_accepts_client || holder.denial_pending;
        return Ok(Acceptance {
            applicant: None,
            passed_over,
            lets_back_in: is_shut_out.then(|| certificates(holder, now)),
            restores: withdrawn_bindings(holder),
            request: None,
            takes_over: false,
            ends_pending_denial: holder.denial_pending,
        });
    };
    if is_sent_by_retired(request, holder) && choice.requesters.is_empty() {
        passed_over.push(format!(
            "request {0} is left pending: it was sent with the retired certificate, so whoever \
             else has that could have sent it. If it is the cluster's own, pass --requesters {0}",
            request.name
        ));
        return Err(Refusal::NoRequest { passed_over });
    }
    let rival = rival(cluster, holder, request, now);
    if let Some(rival) = rival.filter(|_| !choice.replace) {
        return Err(Refusal::Taken(rival.explain(request, holder)));
    }
    let applicant = Applicant {
        user: user.clone(),
        requester: request.requester.name.clone(),
        requester_groups: request.requester.groups.clone(),
        request: request.name.clone(),
        cluster_uid: request.cluster_uid.clone(),
        replaces: Some(holder.user.clone()).filter(|old| !old.is_empty() && old != user),
    };
    let keeps_user = *user == holder.user;
    Ok(Acceptance {
        applicant: Some(applicant),
        passed_over,
        lets_back_in: (keeps_user && holder.has_valid_certificate(now))
            .then(|| certificates(holder, now)),
        restores: withdrawn_bindings(holder),
        request: Some(request.clone()),
        takes_over: rival.is_some() && !keeps_user,
        ends_pending_denial: holder.denial_pending,
    })
}

/// Why a request needs `--replace`.
#[derive(Clone, Copy)]
enum Rival {
    OtherCluster,
    SecondKey,
    /// The retired agent, if the request has its name.
    RetiredUnknown,
}

/// Goes by the hub's record of the name. A cluster's status and lease are its own word.
fn rival(
    cluster: &ManagedCluster,
    holder: &Holder,
    request: &Request,
    now: Timestamp,
) -> Option<Rival> {
    if holder.is_retired() && holder.retired_unknown {
        return Some(Rival::RetiredUnknown);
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
        return is_in_use.then_some(Rival::OtherCluster);
    }
    // A denied agent is not at work, and a new user name ends its certificate.
    let is_denied = was_accepted(cluster) && !cluster.spec.hub_accepts_client;
    let succeeds_denied_agent = is_denied && !is_same_user;
    (is_valid && !succeeds_denied_agent).then_some(Rival::SecondKey)
}

impl Rival {
    fn explain(self, request: &Request, holder: &Holder) -> String {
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
        let effect = match request.user.as_ref() == Ok(&holder.user) {
            true => "to let both keys act for the cluster",
            false => "to give it the name and cut the other off",
        };
        format!(
            "{} {problem}. Pass --replace {effect}, or refuse it with: kubectl certificate deny {}",
            describe(request),
            request.name
        )
    }
}

/// The earlier certificates that work once the cluster is accepted.
fn certificates(holder: &Holder, now: Timestamp) -> String {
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

fn eligible<'a>(
    request: &'a Request,
    holder: &Holder,
    choice: &Choice,
) -> Result<&'a String, String> {
    let user = request.user.as_ref().map_err(String::clone)?;
    let is_chosen = |name: &String| {
        name == user || *name == request.name || user.ends_with(&format!(":{name}"))
    };
    let is_other_cluster = matches!((&holder.cluster_uid, &request.cluster_uid), (Some(known), Some(stated)) if known != stated);
    let is_rejoin = holder.is_retired() && is_sent_by_retired(request, holder);
    if !choice.requesters.is_empty() && !choice.requesters.iter().any(is_chosen) {
        Err("it is not in --requesters".into())
    } else if request.requester.name.starts_with(&names::cluster_group("")) && !is_rejoin {
        Err(format!("it was sent by {:?}, an agent or an add-on", request.requester.name))
    } else if holder.retired.contains(user) || (*user == holder.user && is_other_cluster) {
        Err(format!(
            "an old certificate for {user:?} would keep working; start the agent with another --agent-id"
        ))
    } else {
        Ok(user)
    }
}

fn is_sent_by_retired(request: &Request, holder: &Holder) -> bool {
    holder.rejoining_user() == Some(&request.requester.name)
}

fn describe(request: &Request) -> String {
    let user = request.user.as_deref().unwrap_or_default();
    let uid = request.cluster_uid.as_deref().unwrap_or("unknown");
    format!("{user:?} (request {}, kube-system UID {uid:?})", request.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registration::request::tests::request;

    /// The request that would be approved, or the refusal's first word.
    fn outcome(
        accepted: bool,
        requests: &[Request],
        choice: &Choice,
    ) -> Result<Option<String>, String> {
        let mut cluster = ManagedCluster::default();
        cluster.spec.hub_accepts_client = accepted;
        decide(&cluster, &Holder::default().after(requests), requests, choice)
    }

    fn decide(
        cluster: &ManagedCluster,
        holder: &Holder,
        requests: &[Request],
        choice: &Choice,
    ) -> Result<Option<String>, String> {
        choose(cluster, holder, requests, choice, Timestamp::UNIX_EPOCH)
            .map(|acceptance| acceptance.applicant.map(|applicant| applicant.request))
            .map_err(|refusal| {
                format!("{refusal:?}").chars().take_while(char::is_ascii_alphabetic).collect()
            })
    }

    #[test]
    fn one_applicant_is_approved_and_two_need_a_choice() {
        let both = [request("a", None, State::Pending), request("b", None, State::Pending)];
        let only_b = Choice { requesters: vec!["b".into()], ..Choice::default() };
        assert_eq!(outcome(false, &[], &Choice::default()), Err("NoRequest".into()));
        assert_eq!(outcome(false, &both[..1], &Choice::default()), Ok(Some("c-a".into())));
        assert_eq!(outcome(false, &both, &Choice::default()), Err("Several".into()));
        assert_eq!(outcome(false, &both, &only_b), Ok(Some("c-b".into())));
    }

    #[test]
    fn a_copied_subject_is_never_approved_in_the_originals_place() {
        let mut both = [request("a", None, State::Pending), request("a", None, State::Pending)];
        both[1].name = "copy".into();
        assert_eq!(outcome(false, &both, &Choice::default()), Err("Several".into()));
        both[1].requester.name = names::agent_user("other", "b");
        assert_eq!(outcome(false, &both, &Choice::default()), Ok(Some("c-a".into())));
    }

    #[test]
    fn a_taken_name_goes_to_another_key_only_with_replace() {
        let replace = Choice { replace: true, ..Choice::default() };
        for (agent, uid, choice, expected) in [
            ("new", Some("1"), &Choice::default(), Err("Taken".into())),
            ("new", Some("1"), &replace, Ok(Some("c-new".into()))),
            ("new", Some("2"), &Choice::default(), Err("Taken".into())),
            ("new", None, &Choice::default(), Err("Taken".into())),
            ("new", Some("2"), &replace, Ok(Some("c-new".into()))),
            ("old", Some("1"), &Choice::default(), Err("Taken".into())),
            ("old", None, &Choice::default(), Err("Taken".into())),
            ("old", None, &replace, Ok(Some("c-old".into()))),
            ("old", Some("2"), &replace, Err("NoRequest".into())),
        ] {
            let requests =
                [request("old", Some("1"), State::Approved), request(agent, uid, State::Pending)];
            assert_eq!(outcome(true, &requests, choice), expected, "{agent} {uid:?}");
        }
    }

    #[test]
    fn a_certificate_that_has_run_out_holds_the_name_only_for_its_cluster() {
        let mut old = request("old", Some("1"), State::Approved);
        old.expiry = Some(Timestamp::UNIX_EPOCH);
        for (uid, expected) in [(Some("1"), Ok(Some("c-old".into()))), (None, Err("Taken".into()))]
        {
            let requests = [old.clone(), request("old", uid, State::Pending)];
            assert_eq!(outcome(true, &requests, &Choice::default()), expected, "{uid:?}");
        }
    }

    #[test]
    fn a_retired_name_waits_for_a_new_agent_of_the_same_cluster() {
        let mut cluster = ManagedCluster::default();
        cluster.spec.hub_accepts_client = true;
        let holder = Holder::default().after([&request("old", Some("1"), State::Approved)]);
        let holder = holder.retired(true);
        let plain = |requests: &[Request]| decide(&cluster, &holder, requests, &Choice::default());
        assert_eq!(plain(&[]), Err("NoRequest".into()));
        assert_eq!(plain(&[request("old", Some("1"), State::Pending)]), Err("NoRequest".into()));
        assert_eq!(plain(&[request("new", Some("2"), State::Pending)]), Err("Taken".into()));
        let mut new = [request("new", Some("1"), State::Pending)];
        assert_eq!(plain(&new), Ok(Some("c-new".into())));

        new[0].requester.name = names::agent_user("c", "old");
        assert_eq!(plain(&new), Err("NoRequest".into()));
        let named = Choice { requesters: vec!["c-new".into()], ..Choice::default() };
        assert_eq!(decide(&cluster, &holder, &new, &named), Ok(Some("c-new".into())));
        assert_eq!(decide(&cluster, &holder.retired(false), &new, &named), Err("NoRequest".into()));
    }

    #[test]
    fn a_retired_agent_of_unknown_name_is_followed_only_with_replace() {
        let joined = towline_api::Condition::new(towline_api::cluster::JOINED, true, "Joined", "");
        let mut cluster = ManagedCluster::default();
        cluster.status.get_or_insert_default().conditions.set(joined, Timestamp::UNIX_EPOCH);
        let holder = Holder::default().seeing(&cluster).retired(false);
        let requests = [request("any", None, State::Pending)];
        let replace = Choice { replace: true, ..Choice::default() };
        assert_eq!(decide(&cluster, &holder, &requests, &Choice::default()), Err("Taken".into()));
        assert_eq!(decide(&cluster, &holder, &requests, &replace), Ok(Some("c-any".into())));
    }

    #[test]
    fn a_cluster_with_a_certificate_needs_no_request() {
        assert_eq!(
            outcome(false, &[request("a", None, State::Approved)], &Choice::default()),
            Ok(None)
        );
    }
}
