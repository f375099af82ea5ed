//! Turns the objects that a user gives into an application's content. The same objects give the same
//! content, whatever their order and however their files were saved.

mod checks;
mod content;
mod hooks;
mod importer;
mod secrets;
#[cfg(test)]
mod tests;

pub use self::{
    checks::Problem,
    content::{Content, Packed},
    importer::{Importer, InputError},
    secrets::MovedSecret,
};
