//! Why hub or agent answers a request itself. Each answer is a `Status`, which kubectl prints.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use serde_json::{Value, json};
use towline_api::access::CLUSTER_GROUP;
use towline_connect::{RequestError, StreamedBody, streamed};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error("a path may hold no \".\", \"..\" or empty segment")]
    BadPath,
    #[error("a user or group name holds a control character, ends in a blank, or is not UTF-8")]
    UnusableName,
    #[error("only a user who has logged in to the hub can reach a cluster")]
    NoUser,
    #[error(
        "User {user:?} cannot {verb} resource {resource:?} in API group {group:?} for cluster {cluster}, which {needed_by} needs"
    )]
    Forbidden {
        user: String,
        verb: &'static str,
        resource: &'static str,
        group: &'static str,
        cluster: String,
        needed_by: &'static str,
    },
    #[error(
        "cluster {0} has not consented to access from the hub. Its owner can run there: towline join --access"
    )]
    NoConsent(String),
    #[error(
        "cluster {0} has not consented to access from the hub, and its agent is not Towline's. Its owner can run there: towline join --access --image IMAGE"
    )]
    OtherAgent(String),
    #[error("{user:?} is not the present agent of an accepted cluster {cluster}")]
    NotTheAgent { user: String, cluster: String },
    #[error("the server could not find the requested resource")]
    NoSuchPath,
    #[error("no accepted cluster matches")]
    NoClusterMatches,
    #[error(
        "no cluster that you may reach matches. Besides the name *, a search needs get on clusters/proxy for each cluster"
    )]
    NoClusterInReach,
    #[error("no cluster serves this")]
    NoClusterServes,
    #[error("no cluster has answered. {0}")]
    NoClusterAnswers(String),
    #[error("no cluster that answered serves this. {0}")]
    NoAnswerServes(String),
    #[error(
        "the hub has no accepted cluster {0:?}, since it has been denied. To undo that, run: towline accept {0}"
    )]
    Denied(String),
    #[error("the hub has no accepted cluster {0:?}")]
    NoSuchCluster(String),
    #[error("{0}")]
    MethodNotAllowed(&'static str),
    #[error("cluster {0} has changed since it was read; read it again")]
    Conflict(String),
    #[error("the request is over {max_bytes} bytes")]
    BodyTooLarge { max_bytes: usize },
    #[error(
        "a Cluster takes only JSON, and only a merge patch; with kubectl patch, pass --type merge"
    )]
    MediaType,
    #[error("Cluster {cluster:?} is invalid: {problem}")]
    Invalid { cluster: String, problem: String },
    #[error("{0}")]
    TooMany(String),
    #[error("the request's headers are over {max_bytes} bytes")]
    HeadersTooLarge { max_bytes: usize },
    #[error("cannot reach cluster {cluster}: {cause}")]
    BadGateway { cluster: String, cause: String },
    #[error("cluster {cluster} has no tunnel to the hub. {why}")]
    NoTunnel { cluster: String, why: String },
    #[error("the hub is starting")]
    Starting,
    /// The hub's own request to its API server has failed.
    #[error("{}", describe_hub_failure(.0))]
    Hub(RequestError),
}

impl Refusal {
    pub(crate) fn bad_gateway(cluster: &str, cause: impl ToString) -> Self {
        Self::BadGateway { cluster: cluster.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn code(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) | Self::BadPath | Self::UnusableName => StatusCode::BAD_REQUEST,
            Self::NoUser
            | Self::Forbidden { .. }
            | Self::NoConsent(_)
            | Self::OtherAgent(_)
            | Self::NotTheAgent { .. } => StatusCode::FORBIDDEN,
            Self::NoSuchPath
            | Self::NoClusterMatches
            | Self::NoClusterInReach
            | Self::NoClusterServes
            | Self::Denied(_)
            | Self::NoSuchCluster(_) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::BodyTooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::MediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Invalid { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Self::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::HeadersTooLarge { .. } => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::BadGateway { .. } => StatusCode::BAD_GATEWAY,
            Self::NoTunnel { .. }
            | Self::NoClusterAnswers(_)
            | Self::NoAnswerServes(_)
            | Self::Starting => StatusCode::SERVICE_UNAVAILABLE,
            Self::Hub(error) => {
                code_of_callers_mistake(error).unwrap_or(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }

    /// Kubernetes' word for the code, by which clients tell errors apart.
    fn reason(&self) -> &'static str {
        match self.code().as_u16() {
            400 | 431 => "BadRequest",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        }
    }

    pub(crate) fn to_status(&self) -> Value {
        let mut status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code().as_u16(),
            "reason": self.reason(),
            "message": self.to_string(),
        });
        if let Self::NoSuchCluster(name) = self {
            status["details"] = json!({ "group": CLUSTER_GROUP, "kind": "clusters", "name": name });
        }
        status
    }

    pub(crate) fn to_response(&self) -> Response<StreamedBody> {
        let mut response = json_response(&self.to_status());
        *response.status_mut() = self.code();
        if matches!(self, Self::TooMany(_) | Self::Starting) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<RequestError> for Refusal {
    fn from(error: RequestError) -> Self {
        Self::Hub(error)
    }
}

/// A wrong selector, an old version and an invalid value come from the caller. Any other code is
/// about the hub's own request, and would mislead them.
fn code_of_callers_mistake(error: &RequestError) -> Option<StatusCode> {
    let code = error.code().filter(|code| [400, 409, 410, 422].contains(code))?;
    StatusCode::from_u16(code).ok()
}

fn describe_hub_failure(error: &RequestError) -> String {
    match error.status() {
        Some(status) if code_of_callers_mistake(error).is_some() => status.message.clone(),
        _ => format!("the hub cannot use its API server: {error}"),
    }
}

pub(crate) fn json_response(body: &Value) -> Response<StreamedBody> {
    json_stream(streamed(Full::new(Bytes::from(body.to_string()))))
}

pub(crate) fn json_stream(body: StreamedBody) -> Response<StreamedBody> {
    let mut response = Response::new(body);
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}
