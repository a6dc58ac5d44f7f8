//! Personal models in the simulator.
