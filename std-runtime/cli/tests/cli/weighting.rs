//! Class weights and the schedule of the rate.
