//! What the runtime needs to write a trunk, and to show one.

pub use super::conv::WEIGHTS_TAIL;
pub use super::format::*;
pub use super::operator::OperatorInfo;
