//! On a mock of NOR flash that loses power, wears and decays.

#[cfg(feature = "budget")]
mod budget;
mod chip;
mod faults;
mod kept;
mod ring;
mod steps;
mod store;
