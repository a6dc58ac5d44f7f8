//! Personal models on devices, against the simulator.
