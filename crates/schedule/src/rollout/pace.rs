use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use towline_api::{
    duration,
    rollout::{GroupReference, RolloutStrategy, RolloutType},
};

use crate::share::Share;

/// A rollout strategy that has been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Pace {
    pub(super) type_: RolloutType,
    pub(super) mandatory: Vec<GroupReference>,
    pub(super) max_failures: Share,
    pub(super) max_concurrency: Option<Share>,
    pub(super) soak: SignedDuration,
    pub(super) deadline: Option<SignedDuration>,
}

impl Pace {
    pub fn new(strategy: &RolloutStrategy) -> Result<Self, String> {
        let progressive = strategy.progressive.clone().unwrap_or_default();
        let given = [
            ("all", strategy.all.is_some()),
            ("progressive", strategy.progressive.is_some()),
            ("progressivePerGroup", strategy.progressive_per_group.is_some()),
        ];
        let (type_, mut fields) = (
            format!("{:?}", strategy.type_),
            given.into_iter().filter(|given| given.1).map(|given| given.0),
        );
        let has_own = fields.clone().any(|field| field.eq_ignore_ascii_case(&type_));
        // The server's default is All, so a forgotten type would send a change everywhere at once.
        if let Some(field) = fields
            .find(|field| !field.eq_ignore_ascii_case(&type_))
            .filter(|_| !has_own || strategy.type_ == RolloutType::All)
        {
            return Err(format!("its type is {type_}, and it has settings under {field}"));
        }
        let (limits, mandatory, concurrency) = match strategy.type_ {
            RolloutType::All => (strategy.all.clone().unwrap_or_default(), Vec::new(), None),
            RolloutType::Progressive => (
                progressive.stages.limits,
                progressive.stages.mandatory_decision_groups,
                progressive.max_concurrency,
            ),
            RolloutType::ProgressivePerGroup => {
                let staged = strategy.progressive_per_group.clone().unwrap_or_default();
                (staged.limits, staged.mandatory_decision_groups, None)
            }
        };
        let share = |field, given| {
            let is_negative = matches!(given, &IntOrString::Int(..0));
            Share::read(given)
                .filter(|_| !is_negative)
                .ok_or(format!("{field} is not a count or a percentage"))
        };
        let period = |field, text: &str| match text {
            "" | "None" => Ok(None),
            text => duration::parse(text)
                .and_then(|period| period.try_into().ok())
                .map(Some)
                .ok_or(format!("{field} is not a duration such as 90s or 10m")),
        };
        Ok(Self {
            type_: strategy.type_,
            max_failures: share("maxFailures", &limits.max_failures)?,
            max_concurrency: concurrency
                .as_ref()
                .map(|given| share("maxConcurrency", given))
                .transpose()?,
            soak: period("minSuccessTime", &limits.min_success_time)?
                .filter(|_| strategy.type_ != RolloutType::All)
                .unwrap_or_default(),
            deadline: period("progressDeadline", &limits.progress_deadline)?,
            mandatory,
        })
    }

    /// Whether the time at which a cluster turned healthy matters.
    pub fn soaks(&self) -> bool {
        self.soak.is_positive()
    }

    pub fn mandatory_names(&self) -> impl Iterator<Item = &str> {
        self.mandatory.iter().map(|group| &*group.group_name).filter(|name| !name.is_empty())
    }
}
