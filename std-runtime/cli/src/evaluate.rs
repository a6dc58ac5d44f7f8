//! `evaluate`.

use crate::failure::Failure;

/// Not built yet
#[derive(clap::Args)]
pub struct Arguments {}

pub fn evaluate(_: Arguments) -> Result<(), Failure> {
    Err(Failure::bad_input("evaluate is not built yet"))
}
