use std::{convert::Infallible, sync::Arc};

use towline_api::interpreter::ResourceInterpreterCustomization;
use towline_control::{Cache, Controller, Key, Manager, Next, ObjectRef, Outcome, Watches};

use super::plan;
use crate::{fleet::Fleet, problem};

pub(crate) async fn run(fleet: &Fleet) -> Infallible {
    Manager::new().with(&InterpreterController(fleet.customizations())).run().await
}

struct InterpreterController<'a>(&'a Cache<ResourceInterpreterCustomization>);

impl Controller for InterpreterController<'_> {
    type Key = Key;
    const NAME: &'static str = "interpreters";
    const WORKERS: usize = 1;

    fn watches(&self) -> Watches<Key> {
        let all = self.0.clone();
        Watches::new().map(self.0, |key, _| [key.clone()]).on_change(
            self.0,
            move |queue, _, old, new| {
                let targets: Vec<_> =
                    old.into_iter().chain(new).map(|it| &it.spec.target).collect();
                all.each(|key, other| {
                    if targets.contains(&&other.spec.target) {
                        queue.add(key.clone());
                    }
                });
            },
        )
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(customization) = self.0.get(key) else { return Ok(Next::Idle) };
        let problems = plan::problems(&customization, self.0.values().iter().map(Arc::as_ref));
        problem::annotate(self.0, &customization, &problems).await?;
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.0.object_ref(key))
    }
}
