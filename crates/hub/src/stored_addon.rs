//! A ManagedClusterAddOn as the hub's controllers share it: the same whichever version wrote it.

use std::{borrow::Cow, ops::Deref, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde_json::{Value, json};
use towline_api::{
    addon::{ManagedClusterAddOn, ManagedClusterAddOnStatus},
    addon_versions::{self, Missing, in_both_versions},
};
use towline_control::{Cache, Failure, Key, Step, json};

#[derive(Debug, PartialEq)]
pub(crate) struct AddOn {
    object: ManagedClusterAddOn,
    /// The other version's fields, where the stored object lacks them.
    missing: Option<Box<Missing>>,
}

impl AddOn {
    pub(crate) fn read(mut addon: Value) -> Option<Self> {
        let missing = addon_versions::complete(&mut addon);
        let missing = (missing != Missing::default()).then(|| missing.into());
        Some(Self { object: towline_control::typed(addon).ok()?, missing })
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The merge patch that gives the install namespace its other spelling.
    pub(crate) fn missing_in_object(&self) -> Option<&Value> {
        self.missing.as_ref()?.in_object.as_ref()
    }

    /// Writes what differs in `status`, and whatever the stored one lacks of either version.
    pub(crate) async fn write_status(
        self: &Arc<Self>,
        addons: &Cache<Self>,
        status: &ManagedClusterAddOnStatus,
    ) -> Result<Arc<Self>, Failure> {
        let mut patch = self.missing.as_ref().map(|it| it.in_status.clone()).unwrap_or_default();
        let old = self.status_or_default();
        if old != *status {
            let mut changes = json::merge_patch(&in_both_versions(&old), &in_both_versions(status));
            patch.append(json::map_at(&mut changes, &[]));
        }
        let written = addons.patch_status(self, Some(&json!({})), &patch.into()).await;
        written.step(format_args!("update the status of add-on {}", Key::of(&**self)))
    }
}

impl Deref for AddOn {
    type Target = ManagedClusterAddOn;

    fn deref(&self) -> &ManagedClusterAddOn {
        &self.object
    }
}

/// The cache's guarded writes need this.
impl Resource for AddOn {
    type DynamicType = ();
    type Scope = <ManagedClusterAddOn as Resource>::Scope;

    fn kind(type_: &()) -> Cow<'_, str> {
        ManagedClusterAddOn::kind(type_)
    }

    fn group(type_: &()) -> Cow<'_, str> {
        ManagedClusterAddOn::group(type_)
    }

    fn version(type_: &()) -> Cow<'_, str> {
        ManagedClusterAddOn::version(type_)
    }

    fn plural(type_: &()) -> Cow<'_, str> {
        ManagedClusterAddOn::plural(type_)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.object.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.object.metadata
    }
}
