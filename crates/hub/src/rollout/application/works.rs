//! Writes an application to one cluster, in the form that its agent understands.

use towline_api::{
    application::{Application, StandIn},
    replica_set::ManifestWorkReplicaSet,
    work::{ManifestConfig, ManifestWorkSpec},
};
use towline_application::render::{self, SecretData};
use towline_connect::RequestError;
use towline_control::{Key, json};

use super::{inputs::Agent, prepare::Rendering};
use crate::{
    rollout::{
        parts::{self, spec::Options},
        plan::Write,
        work::Work,
    },
    work::{
        names,
        writer::{SpecPatch, WorkUpdate, WorkWriter, WriteError},
    },
};

pub(in crate::rollout) async fn write(
    writer: &WorkWriter<Work>,
    rollout: &ManifestWorkReplicaSet,
    rendering: &Rendering,
    scripts: &[ManifestConfig],
    write: &Write,
) -> Result<(), WriteError> {
    let cluster = &write.key.namespace;
    let Some(Ok(inputs)) = rendering.inputs.get(cluster) else { return Ok(()) };
    let template = &rollout.spec.manifest_work_template;
    let mut application = inputs.application.clone();
    application.is_install = write.note.is_install;
    let is_bundled = !application.bundle.is_empty();
    if !is_bundled {
        application.manifests.clone_from(&template.workload.manifests);
    }
    if inputs.agent == Agent::Current {
        return write_whole(writer, rollout, &application, scripts, write).await;
    }
    let secrets = read_secrets(rendering, &application).await?;
    let content = rendering.content.as_deref().unwrap_or(&application.manifests);
    let manifests = render::render(&application, cluster, content, Some(&secrets));
    let manifests = manifests.map_err(|error| WriteError::Unmade(error.to_string()))?;
    let options = Options {
        template,
        keeps_data: is_bundled,
        applies_server_side: inputs.agent == Agent::Other,
    };
    parts::writer::write_next_step(writer, &Key::of(rollout), &manifests, &options, write).await
}

async fn write_whole(
    writer: &WorkWriter<Work>,
    rollout: &ManifestWorkReplicaSet,
    application: &Application,
    scripts: &[ManifestConfig],
    write: &Write,
) -> Result<(), WriteError> {
    let mut spec: ManifestWorkSpec = rollout.spec.manifest_work_template.clone();
    spec.workload.manifests = vec![application.to_manifest().map_err(RequestError::from)?];
    spec.manifest_configs.extend_from_slice(scripts);
    let spec = SpecPatch::new(&spec).map_err(RequestError::from)?;
    let update = WorkUpdate { labels: &write.labels, note: &write.note, spec: Some(&spec) };
    let stored = write.stored.as_ref();
    // Further parts go once the agent has read the whole.
    if stored.is_some_and(|work| work.note.part.is_some_and(|part| part.index > 0)) {
        let key = Key::new(&write.key.namespace, &names::of_rollout(&Key::of(rollout)));
        return writer.write(&key, None, &update).await;
    }
    writer.write(&write.key, stored.map(|work| &work.meta), &update).await
}

async fn read_secrets(
    rendering: &Rendering,
    application: &Application,
) -> Result<SecretData, WriteError> {
    let mut all = SecretData::new();
    for name in &application.secrets {
        let key = Key::new(&application.namespace, name);
        let secret = rendering.secrets.get(&key).await?;
        let mut secret =
            secret.ok_or_else(|| WriteError::Unmade(format!("Secret {key} does not exist")))?;
        all.insert(name.clone(), std::mem::take(json::map_at(&mut secret, &["data"])));
    }
    Ok(all)
}
