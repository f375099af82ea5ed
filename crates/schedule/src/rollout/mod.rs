//! Which clusters get a new template next. A step follows from the clusters' states alone, so a
//! restart neither repeats nor skips one.

mod pace;
mod state;
mod step;

pub use self::{
    pace::{InvalidStrategy, Pace},
    state::{Attempt, Report, State},
    step::{Held, Setting, Stage, Step, step, step_around},
};
