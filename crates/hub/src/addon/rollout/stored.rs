//! What earlier reconciles have recorded in a status.

use towline_api::{
    addon::{ConfigKind, ConfigVersion},
    addon_management::{InstallProgression, PlacementStrategy},
};

use crate::addon::{definition::Definition, wanted::Choice};

/// Whether the Placement at this index has once had these configs on all its clusters.
pub(super) fn is_proven(definition: &Definition, index: usize, configs: &[Choice]) -> bool {
    let stored =
        definition.placements().get(index).and_then(|it| stored_progression(definition, it));
    let references = stored.map_or(&[][..], |stored| &stored.config_references);
    let is_known_good = |choice: &Choice| {
        references.iter().any(|it| it.last_known_good_config.as_ref() == Some(&choice.version))
    };
    configs.iter().all(is_known_good)
}

/// The entry that a config takes the place of: that of its name, or else the first of its kind.
pub(super) fn earlier<'a, T>(
    entries: &'a [T],
    choice: &Choice,
    parts: impl Fn(&T) -> (&ConfigKind, &Option<ConfigVersion>),
) -> Option<&'a T> {
    let of_kind = || entries.iter().filter(|entry| *parts(entry).0 == choice.kind);
    let is_same = |it: &ConfigVersion| {
        it.name == choice.version.name && it.namespace == choice.version.namespace
    };
    of_kind().find(|entry| parts(entry).1.as_ref().is_some_and(is_same)).or(of_kind().next())
}

pub(super) fn stored_progression<'a>(
    definition: &'a Definition,
    of: &PlacementStrategy,
) -> Option<&'a InstallProgression> {
    let mut all = definition.status.install_progressions.iter();
    all.find(|it| it.namespace == of.namespace && it.name == of.name)
}
