//! What a round would take on real devices.

use serde::{Deserialize, Serialize};

/// `[cost]`: what a round would take on real devices. What is left out takes no time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Cost {
    /// A client's time to train on one row. Clients train at the same time.
    pub seconds_per_sample: Option<f64>,
    /// The speed of the link that all uploads share.
    pub upload_bytes_per_second: Option<f64>,
}

impl Cost {
    /// The time of a round whose slowest client trains on `rows`, and whose uploads come to `bytes`, if any cost is set.
    pub(crate) fn seconds(&self, rows: u64, bytes: u64) -> Option<f64> {
        let training = self.seconds_per_sample.map_or(0.0, |each| rows as f64 * each);
        let sending = self.upload_bytes_per_second.map_or(0.0, |speed| bytes as f64 / speed);
        (*self != Self::default()).then_some(training + sending)
    }
}
