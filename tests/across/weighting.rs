//! Class weights and the schedule of the rate, on each back end.
