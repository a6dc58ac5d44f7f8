//! The fedkern kernel's twin for NVIDIA GPUs: hand-written PTX that ends on the same bits.
//!
//! One small client cannot fill a GPU, but a cohort can, so every launch covers all the clients of a wave.
//! It needs a driver at run time and no toolkit; on a machine without one, [`Gpu::open`] says so. The card needs
//! compute capability 7.5 or later.
//!
//! To simulate on a GPU, turn on the `cuda` feature of `fedkern-runtime`, or use `fedkern run --device cuda`. This
//! crate is the level below, for a round loop of your own. It takes its models and settings from [`fedkern`].
//!
//! | To | Start at |
//! |---|---|
//! | train a round's clients side by side | [`Clients`] |
//! | evaluate a model | [`Data`] |
//! | run a model forward and backward | [`Tape`] |

#![warn(missing_debug_implementations)]
#![expect(unsafe_code, reason = "the driver is a C library, and a launch goes wherever its pointers lead")]

mod clients;
mod data;
mod error;
mod gpu;
#[expect(dead_code, reason = "only the build script reads how a tile loads its operands")]
mod layout;
mod network;
mod program;
mod self_check;
mod tape;

pub use clients::{Clients, Outcome, Round, Rule, Verdict};
pub use data::{Data, Evaluation};
pub use error::{Error, Result};
#[doc(hidden)] // For tests, which take each path in turn.
pub use gpu::Choices;
pub use gpu::Gpu;
#[doc(hidden)] // For the runtime, which refuses a model before it looks for a GPU.
pub use network::check_model;
pub use tape::Tape;
