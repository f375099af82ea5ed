//! Gives a member's agent the account and the rights that `join --access` would, from the operator's own plan.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use kube::ResourceExt;
use towline_api::{access::ACCESS_ANNOTATION, names::ADDON_NAMESPACE};
use towline_connect::StoredUser;
use towline_control::install;
use towline_operator::klusterlet::{self, Layout};

use crate::{ControlPlane, files};

/// Each start asks for a new token.
const TOKEN_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// Returns the path of a kubeconfig for that account.
pub(super) async fn install(member: &ControlPlane, folder: &Path) -> Result<PathBuf> {
    let client = member.access.link().client();
    let mut klusterlet = klusterlet::for_new_cluster(&member.name);
    klusterlet.annotations_mut().insert(ACCESS_ANNOTATION.into(), "true".into());
    let account = Layout::of(&klusterlet).managed_account();
    for namespace in [&account.namespace, ADDON_NAMESPACE] {
        install::namespace(&client, namespace).await?;
    }
    for manifest in klusterlet::agent_rbac(&klusterlet)? {
        install::object(&client, &manifest).await?;
    }
    let (token, _) = klusterlet::request_token(&client, &account, TOKEN_LIFETIME).await?;
    let path = folder.join(&member.name).join("agent.kubeconfig");
    let kubeconfig = member.access.route.named_kubeconfig(&member.name, &StoredUser::Token(&token));
    files::write(&path, kubeconfig)?;
    Ok(path)
}
