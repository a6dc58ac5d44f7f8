//! Held-out sets and scaled targets.
