//! Runs every combination of some keys, each into a folder of its own.
