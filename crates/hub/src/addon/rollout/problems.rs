//! Finds the configs that no cluster may be given, because they are missing or cannot be rendered.

use std::{cell::RefCell, collections::HashMap};

use towline_api::{
    addon::GROUP,
    addon_template::{DEPLOYMENT_CONFIGS, TEMPLATES},
};
use towline_control::Key;

use crate::addon::{
    config,
    template::Configs,
    wanted::{Choice, LiveConfig},
};

/// Renders each combination of a template and a deployment config once.
#[derive(Default)]
pub(in crate::addon) struct Problems {
    by_hashes: RefCell<HashMap<[String; 2], Option<String>>>,
}

impl Problems {
    /// A sentence, if a template add-on cannot be made from these configs.
    pub(in crate::addon) fn of(
        &self,
        addon: &str,
        configs: &[Choice],
        live: LiveConfig<'_>,
    ) -> Option<String> {
        let mut own = configs.iter().filter(|choice| config::is_built_in(&choice.kind));
        if let Some(missing) = own.find(|choice| choice.version.spec_hash.is_empty()) {
            return Some(format!("{} does not exist, or cannot be read.", missing.title()));
        }
        let is_mistyped = |choice: &&Choice| {
            !config::is_built_in(&choice.kind)
                && (choice.kind.group == GROUP || choice.kind.resource.starts_with("addon"))
        };
        if let Some(choice) = configs.iter().find(is_mistyped) {
            return Some(format!(
                "{} is no kind of config. Use {DEPLOYMENT_CONFIGS} or {TEMPLATES}, in group {GROUP}.",
                choice.kind
            ));
        }
        let Some(template) = configs.iter().find(|choice| config::is_template(&choice.kind)) else {
            return Some("No AddOnTemplate is named for this cluster.".into());
        };
        let deployment = configs.iter().find(|choice| config::is_deployment(&choice.kind));
        let hashes = [Some(template), deployment]
            .map(|choice| choice.map(|it| it.version.spec_hash.clone()).unwrap_or_default());
        let render = || {
            let contents = |choice: &Choice| live(&choice.kind, &choice.version);
            let configs = Configs {
                template: contents(template)?,
                deployment: deployment.and_then(contents),
                is_exact: true,
            };
            let error = configs.for_cluster(&Key::new("any-cluster", addon))?.render("").err()?;
            Some(error.to_string())
        };
        let error = self.by_hashes.borrow_mut().entry(hashes).or_insert_with(render).clone()?;
        Some(format!("{} cannot be rendered: {error}.", template.title()))
    }

    /// Forgets the combinations that have a hash which is no longer in use.
    pub(super) fn keep(&self, is_in_use: impl Fn(&str) -> bool) {
        let mut known = self.by_hashes.borrow_mut();
        known.retain(|hashes, _| hashes.iter().all(|hash| hash.is_empty() || is_in_use(hash)));
    }
}
