//! Recordings, from their files to predictions.
