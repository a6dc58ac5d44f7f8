//! What fedkern's other crates need of the kernel, and users do not.
//!
//! This module, and every other item that is `#[doc(hidden)]`, may change in any release. The crates that use them
//! depend on one exact version of the kernel.

pub use crate::federation::{
    Distance, MIN_CLIP, Packing, RandomWords, RuleKind, SortKeys, Sparsifier, add_noise, check_kept_state,
    check_model, clip_update, hide_update,
};
pub use crate::int8::parts as int8;
pub use crate::layer::{GROUP_NORM_EPSILON, Window};
pub use crate::math::prefetch::prefetch;
pub use crate::math::product::copy_floats;
pub use crate::model::{LayerInfo, Operation};
pub use crate::tensor::cut::{axis, split_ranges};
pub use crate::tensor::join::all_present;
pub use crate::train::{
    GradientTask, Schedule, Weighting, label_applies, label_is_predicted, predicted_class,
};
