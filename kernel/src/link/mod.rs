//! A device's way into a fleet: its state machine, and storage that survives power loss.
//!
//! Firmware needs [`Client`], a [`Store`] if it has flash to spare, and [`serial`] on a byte stream.
//! `docs/protocol.md` specifies the bytes.

mod client;
// The runtime's coordinator is built from it, and from `wire`. Their bytes stay for good, but their items may change in
// any release.
#[cfg(feature = "seal")]
#[doc(hidden)]
pub mod seal;
pub mod serial;
mod storage;
#[doc(hidden)]
pub mod wire;

#[cfg(feature = "budget")]
#[doc(hidden)]
pub use client::NoiseSource;
#[cfg(feature = "seal")]
pub use client::Seal;
#[doc(hidden)]
pub use client::Sealing;
pub use client::{Action, Cache, Channel, Client, Device, Plain};
#[cfg(feature = "budget")]
pub use client::{Budget, Budgeted};
#[cfg(feature = "seal")]
pub use seal::DeviceKey;
#[cfg(feature = "embedded-storage")]
pub use storage::Nor;
pub use storage::{
    Element, Flash, Geometry, Keeping, KeptModel, Mapped, MappedFlash, Part, Record, RowFormat, SampleRing,
    Saving, Source, Stamp, Store,
};
pub use wire::Status;
