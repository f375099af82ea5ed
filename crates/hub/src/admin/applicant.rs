//! Which of a cluster's pending requests `accept` may approve.

use kube::ResourceExt;
use towline_api::{
    cluster::ManagedCluster,
    names::{self, RETURNING_ANNOTATION},
};

use super::Acceptance;
use crate::registration::{
    holder::Holder,
    request::{Request, State},
};

/// What the person has said beyond the cluster's name.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Give a name that is in use to another cluster.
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
    #[error(
        "the name is in use, and {0} is not known to be the same cluster. \
         Pass --replace to give it the name and cut the other off"
    )]
    Taken(String),
}

pub(super) fn choose(
    cluster: &ManagedCluster,
    holder: &Holder,
    requests: &[Request],
    choice: &Choice,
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
    let is_taken = holder.is_taken(cluster);
    let Some((user, request)) = candidates.pop() else {
        // Accepting with no approval serves only those who have a certificate for the name.
        let says_so = holder.sole_user().is_none()
            && cluster.annotations().contains_key(RETURNING_ANNOTATION);
        let has_certificate = is_taken || !holder.user.is_empty() || says_so;
        return match has_certificate && !choice.replace && choice.requesters.is_empty() {
            true => {
                Ok(Acceptance { applicant: None, passed_over, request: None, takes_over: false })
            }
            false => Err(Refusal::NoRequest { passed_over }),
        };
    };
    let is_same_cluster = match (&holder.cluster_uid, &request.cluster_uid) {
        (Some(known), Some(stated)) => known == stated,
        _ => *user == holder.user,
    };
    if is_taken && !is_same_cluster && !choice.replace {
        return Err(Refusal::Taken(describe(request)));
    }
    let applicant = Applicant {
        user: user.clone(),
        requester: request.requester.name.clone(),
        requester_groups: request.requester.groups.clone(),
        request: request.name.clone(),
        cluster_uid: request.cluster_uid.clone(),
        replaces: Some(holder.user.clone()).filter(|old| !old.is_empty() && old != user),
    };
    Ok(Acceptance {
        applicant: Some(applicant),
        passed_over,
        request: Some(request.clone()),
        takes_over: is_taken && *user != holder.user,
    })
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
    if !choice.requesters.is_empty() && !choice.requesters.iter().any(is_chosen) {
        Err("it is not in --requesters".into())
    } else if request.requester.name.starts_with(&names::cluster_group("")) {
        Err(format!(
            "it was sent by {:?}, another cluster's agent or add-on",
            request.requester.name
        ))
    } else if holder.retired.contains(user) || (*user == holder.user && is_other_cluster) {
        Err(format!(
            "an old certificate for {user:?} would keep working; start the agent with another --agent-id"
        ))
    } else {
        Ok(user)
    }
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
        choose(&cluster, &Holder::default().after(requests), requests, choice)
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
    fn a_taken_name_goes_to_another_cluster_only_with_replace() {
        let replace = Choice { replace: true, ..Choice::default() };
        for (agent, uid, choice, expected) in [
            ("new", Some("1"), &Choice::default(), Ok(Some("c-new".into()))),
            ("new", Some("2"), &Choice::default(), Err("Taken".into())),
            ("new", None, &Choice::default(), Err("Taken".into())),
            ("new", Some("2"), &replace, Ok(Some("c-new".into()))),
            ("old", Some("1"), &Choice::default(), Ok(Some("c-old".into()))),
            ("old", Some("2"), &replace, Err("NoRequest".into())),
        ] {
            let requests =
                [request("old", Some("1"), State::Approved), request(agent, uid, State::Pending)];
            assert_eq!(outcome(true, &requests, choice), expected, "{agent} {uid:?}");
        }
    }

    #[test]
    fn a_cluster_with_a_certificate_needs_no_request() {
        assert_eq!(
            outcome(false, &[request("a", None, State::Approved)], &Choice::default()),
            Ok(None)
        );
    }
}
