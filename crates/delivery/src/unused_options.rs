//! Parts of a work's spec that do nothing. A typo in one can cost an object, so each is named.

use std::collections::BTreeSet;

use towline_api::{
    work::{DeletePolicy, ManifestWorkSpec, ResourceIdentifier},
    work_extension::Interpretation,
};

use crate::target::Target;

const HOW_TO_MATCH: &str = "check its group, plural resource, namespace and name";

/// `leaving` are the objects that have left the work and are still on its record.
pub(crate) fn find<'a>(
    spec: &ManifestWorkSpec,
    targets: &[Target<'_>],
    leaving: impl Iterator<Item = &'a ResourceIdentifier>,
) -> Vec<String> {
    // What an unknown kind will match cannot be told yet.
    if targets.iter().any(|target| target.meta.resource.is_empty()) {
        return Vec::new();
    }
    let objects: BTreeSet<_> = targets.iter().map(Target::id).chain(leaving.cloned()).collect();
    let configs = spec.manifest_configs.iter().enumerate();
    let unmatched = configs.filter(|(_, config)| {
        !Interpretation::is_in(config)
            && !objects.iter().any(|object| config.resource_identifier.selects(object))
    });
    let mut unused: Vec<_> = unmatched
        .map(|(index, _)| format!("manifestConfigs[{index}] matches no manifest; {HOW_TO_MATCH}"))
        .collect();

    let Some(option) = &spec.delete_option else { return unused };
    let rules = option.selectively_orphans.iter().flat_map(|orphans| &orphans.orphaning_rules);
    if option.propagation_policy == DeletePolicy::Foreground && rules.clone().next().is_some() {
        unused.push("orphaningRules need propagationPolicy: SelectivelyOrphan".into());
    }
    if option.propagation_policy == DeletePolicy::SelectivelyOrphan {
        let deleted = targets
            .iter()
            .filter(|t| t.meta.kind == "Namespace" && !t.options.orphan && !t.is_read_only());
        let deleted: BTreeSet<_> = deleted.map(|namespace| &namespace.meta.name).collect();
        for (index, rule) in rules.enumerate() {
            if !objects.contains(rule) {
                unused.push(format!("orphaningRules[{index}] matches no manifest; {HOW_TO_MATCH}"));
            } else if deleted.contains(&rule.namespace) {
                unused.push(format!("orphaningRules[{index}] cannot keep an object whose Namespace {} is deleted with the work", rule.namespace));
            }
        }
    }
    unused
}
