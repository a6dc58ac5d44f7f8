//! How a coordinator runs its rounds.

use std::time::Duration;

use super::{DeviceList, FleetKey};
use crate::base::Size;

/// Who may take part in a fleet, and when a round closes. None of it is part of the experiment, so any of it may
/// change on a resume, unless that changes a private run's ε.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rules {
    /// How long a round waits for the clients that it chose. The default is 10 minutes.
    pub deadline: Duration,
    /// A round with fewer updates stays open, and is then offered to whoever checks in. The default is 1.
    ///
    /// A private run refuses any but 0.
    pub min_answers: usize,
    /// Offers each round to whoever checks in, until it has `clients.per_round` updates. A private run then claims no
    /// amplification by sampling.
    pub first_come: bool,
    /// How many devices must enrol before the first round. The default is one for each client, or each
    /// of `devices` if they are fewer.
    pub wait_for: Option<usize>,
    /// How long a device with nothing to do sleeps. The default is a second.
    pub check_in: Duration,
    /// How long the result waits for devices that have not fetched it. The default is a minute.
    pub linger: Duration,
    /// The only devices that may take part. By default any may.
    pub devices: Option<DeviceList>,
    /// As [`Options::state_memory`](crate::Options::state_memory), for the coordinator's copy of the devices' states.
    pub state_memory: Option<Size>,
    /// With a key the link is sealed. Two serve while a fleet changes from one to the other. The default is none.
    pub keys: Vec<FleetKey>,
    /// Also serves devices without a key, unless they have had one. The default is not to.
    pub allow_plain: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(600),
            min_answers: 1,
            first_come: false,
            wait_for: None,
            check_in: Duration::from_secs(1),
            linger: Duration::from_secs(60),
            devices: None,
            state_memory: None,
            keys: Vec::new(),
            allow_plain: false,
        }
    }
}

impl Rules {
    /// The most devices that can take part in an experiment with that many clients.
    pub(super) fn most_devices(&self, clients: usize) -> usize {
        self.devices.as_ref().map_or(clients, |list| clients.min(list.active_len()))
    }
}

pub(super) fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
