//! `fedkern sweep`.
