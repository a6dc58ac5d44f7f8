//! `fedkern evaluate`.
