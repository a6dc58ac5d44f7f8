//! Real devices in place of simulated ones: what `fedkern serve`, `fedkern join` and `fedkern status` do.
//!
//! [`Serve`] runs the simulator's round loop over a [`Transport`]. [`Join`] is a device's side, on a host. The Cargo
//! features `serial`, `mqtt` and `tls` add the transports of those names.

mod backend;
mod coordinator;
mod flash;
mod hub;
mod id;
mod join;
mod key;
mod privacy;
mod roster;
mod rules;
mod secret;
mod serve;
mod setup;
mod status;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::Arc;

pub(crate) use coordinator::{Call, Mirror, Upload};
pub(crate) use hub::Hub;
pub use id::DeviceId;
pub use join::{Join, Joined};
pub use key::{DeviceKey, FleetKey};
pub use roster::DeviceList;
pub use rules::Rules;
pub use serve::Serve;
pub use status::FleetStatus;
pub use transport::*;

/// Takes what an operator should know and what ends nothing, such as an enrolment or a lost connection.
pub type Notes = Arc<dyn Fn(&str) + Send + Sync>;
