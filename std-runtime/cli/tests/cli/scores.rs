//! The scores that a run writes, and the round that it keeps.
