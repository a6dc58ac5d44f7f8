//! `sweep`.

use crate::failure::Failure;

/// Not built yet
#[derive(clap::Args)]
pub struct Arguments {}

pub fn sweep(_: Arguments) -> Result<(), Failure> {
    Err(Failure::bad_input("sweep is not built yet"))
}
