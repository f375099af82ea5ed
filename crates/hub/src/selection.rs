//! Which controllers to run, chosen as in kube-controller-manager.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Registration,
    WorkTtl,
    Placement,
    Rollout,
    Propagation,
}

const ALL: [(&str, Controller); 5] = [
    ("registration", Controller::Registration),
    ("work-ttl", Controller::WorkTtl),
    ("placement", Controller::Placement),
    ("rollout", Controller::Rollout),
    ("propagation", Controller::Propagation),
];

const ADDONS: &str = "addon";

/// Parsed from a list such as `*,-name`. The default is all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controllers {
    listed: Vec<Controller>,
    /// Users may match on every [`Controller`], so later ones are no variants of it.
    manages_addons: bool,
    publishes_profiles: bool,
}

impl Controllers {
    /// Every name that a list may hold.
    pub fn names() -> Vec<&'static str> {
        ALL.into_iter().map(|(name, _)| name).chain([ADDONS]).collect()
    }

    pub fn propagates(&self) -> bool {
        self.listed.contains(&Controller::Propagation)
    }

    pub fn manages_addons(&self) -> bool {
        self.manages_addons
    }

    /// ClusterProfiles are behind a feature gate, so no list includes them.
    pub fn with_cluster_profiles(self, publishes_profiles: bool) -> Self {
        Self { publishes_profiles, ..self }
    }

    pub fn publishes_profiles(&self) -> bool {
        self.publishes_profiles
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Controller> {
        self.listed.iter().copied()
    }
}

impl Default for Controllers {
    fn default() -> Self {
        let listed = ALL.map(|(_, controller)| controller).into();
        Self { listed, manages_addons: true, publishes_profiles: false }
    }
}

impl FromStr for Controllers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let words: Vec<&str> = list.split(',').map(str::trim).collect();
        let names = Self::names();
        if let Some(word) =
            words.iter().find(|w| **w != "*" && !names.contains(&w.trim_start_matches('-')))
        {
            return Err(format!("{word:?} is not one of: {}", names.join(", ")));
        }
        let is_on =
            |name: &str| match words.iter().find(|word| word.trim_start_matches('-') == name) {
                Some(word) => !word.starts_with('-'),
                None => words.contains(&"*"),
            };
        let listed = ALL.into_iter().filter(|(name, _)| is_on(name)).map(|(_, c)| c).collect();
        Ok(Self { listed, manages_addons: is_on(ADDONS), publishes_profiles: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_turns_a_controller_on_or_off_and_a_star_covers_the_rest() {
        let has_registration = |list: &str| {
            list.parse()
                .map(|Controllers { listed: on, .. }| on.contains(&Controller::Registration))
        };
        assert_eq!(has_registration("*"), Ok(true));
        assert_eq!(has_registration("registration"), Ok(true));
        assert_eq!(has_registration("*,-registration"), Ok(false));
        assert_eq!(has_registration("work-ttl"), Ok(false));
        assert!(has_registration("registraton").unwrap_err().contains("is not one of"));
    }
}
