//! Gets and renews an add-on's token for the hub.

use jiff::{SignedDuration, Timestamp};
use towline_connect::StoredUser;
use towline_control::{AccountToken, Failure};

use super::{
    plan::{self, Credential},
    secrets::{CredentialSecrets, ISSUER_ANNOTATION, RENEW_AT_ANNOTATION},
};
use crate::{secret::SecretContents, session::Session};

struct Token {
    text: String,
    renew_at: Timestamp,
}

/// Stores a token of the service account with this UID, and returns when to renew it.
pub(super) async fn ensure(
    session: &Session<'_>,
    secrets: &CredentialSecrets<'_>,
    credential: &Credential,
    account_uid: &str,
) -> Result<Timestamp, Failure> {
    let now = Timestamp::now();
    let stored = secrets.read(&credential.secret).await?;
    let token = match usable_token(&stored, account_uid, now) {
        Some(token) => token,
        None => request_token(session, &credential.addon, now).await?,
    };
    let kubeconfig = session.identity.borrow().route.kubeconfig(&StoredUser::TokenFile("token"));
    let data = vec![
        ("kubeconfig", Some(kubeconfig.into())),
        ("token", Some(token.text.into())),
        ("tls.crt", None),
        ("tls.key", None),
    ];
    secrets.write(credential, account_uid, Some(token.renew_at), data).await?;
    Ok(token.renew_at)
}

/// The stored token, unless it is due for renewal or belongs to an earlier account of that name.
fn usable_token(stored: &SecretContents, account_uid: &str, now: Timestamp) -> Option<Token> {
    let renew_at: Timestamp = stored.annotations.get(RENEW_AT_ANNOTATION)?.parse().ok()?;
    if renew_at <= now || stored.annotations.get(ISSUER_ANNOTATION)? != account_uid {
        return None;
    }
    Some(Token { text: stored.text("token")?.to_owned(), renew_at })
}

async fn request_token(
    session: &Session<'_>,
    addon: &str,
    now: Timestamp,
) -> Result<Token, Failure> {
    let account = plan::service_account(&session.cluster_name, addon);
    let seconds = session.options.addon_token_seconds;
    let token = AccountToken::request(&session.hub, &account, seconds).await?;
    let renew_at = renewal_time(now, token.lifetime_seconds)
        .ok_or_else(|| Failure::new("time a token's renewal", "its lifetime is out of range"))?;
    Ok(Token { text: token.text, renew_at })
}

/// The whole second at which a fifth of the token's life is left.
fn renewal_time(issued: Timestamp, lifetime_seconds: i64) -> Option<Timestamp> {
    let issued = Timestamp::from_second(issued.as_second()).ok()?;
    issued.checked_add(SignedDuration::from_secs(lifetime_seconds / 5 * 4)).ok()
}
