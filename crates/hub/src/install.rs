use kube::Client;
use towline_control::{Failure, install};

use crate::{
    NAMESPACE, Options,
    registration::{admission, roles},
    work,
};

pub(crate) async fn run(client: &Client, options: &Options) -> Result<(), Failure> {
    // Policies come first, so that their kinds are never served unguarded.
    let works = work::admission::works(options.guard_default_executor);
    for (policy, binding) in
        admission::policies(&options.agent_label_keys).into_iter().chain([works])
    {
        install::object(client, &policy).await?;
        install::object(client, &binding).await?;
    }
    install::crds(client, &towline_api::hub_crds()).await?;
    install::namespace(client, NAMESPACE).await?;
    for role in roles::shared() {
        install::object(client, &role).await?;
    }
    for binding in roles::bootstrap_bindings() {
        install::object(client, &binding).await?;
    }
    tracing::info!("CRDs, roles and admission policies are installed");
    Ok(())
}
