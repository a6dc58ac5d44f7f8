//! What a client is told about its device, and what it asks of it.

use crate::link::Status;
use crate::link::wire::{MAX_CLIENT, MIN_FRAME_LEN};
use crate::{Error, Result};

/// Who a device is, and what its link can do. Times are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub(super) id: [u8; 16],
    pub(super) fingerprint: u64,
    pub(super) client: Option<u32>,
    pub(super) frame_len: u16,
    pub(super) window: u8,
    pub(super) timeout: u32,
    pub(super) longest_sleep: u32,
    pub(super) boot: u32,
    pub(super) short_calls: bool,
}

impl Device {
    /// A device with an id that no other has, and its model's [`fingerprint`](crate::Model::fingerprint).
    pub const fn new(id: [u8; 16], fingerprint: u64) -> Self {
        let frame_len = MIN_FRAME_LEN;
        Self {
            id,
            fingerprint,
            client: None,
            frame_len,
            window: 1,
            timeout: 1000,
            longest_sleep: 60_000,
            boot: 0,
            short_calls: false,
        }
    }

    /// Asks to enrol under this client number, as a device that holds that simulated client's rows does.
    pub const fn client(self, client: u32) -> Self {
        Self { client: Some(client), ..self }
    }

    /// The longest frame that its link carries. The default and the least is 20 bytes.
    pub const fn frame_len(self, frame_len: u16) -> Self {
        Self { frame_len, ..self }
    }

    /// The most frames that it sends, or can take in, without a pause. The default is 1.
    pub const fn window(self, window: u8) -> Self {
        Self { window, ..self }
    }

    /// How long it listens for an answer. The default is a second.
    pub const fn timeout(self, timeout: u32) -> Self {
        Self { timeout, ..self }
    }

    /// The longest that it sleeps while nobody answers, and its sleep after a refusal. The default is a minute.
    pub const fn longest_sleep(self, longest_sleep: u32) -> Self {
        Self { longest_sleep, ..self }
    }

    /// A number that differs after each reset, such as a random one. From it the coordinator can tell two devices that
    /// were given the same id. The default is 0, for none. A sealed client draws its own.
    pub const fn boot(self, boot: u32) -> Self {
        Self { boot, ..self }
    }

    /// Bounds each poll to one micro-batch, one page's erase or one page's writes, for a watchdog or a radio stack.
    /// By default a poll may train a whole batch, or save a whole slot. The bits are the same.
    pub const fn short_calls(self, short_calls: bool) -> Self {
        Self { short_calls, ..self }
    }

    #[doc(hidden)] // For C, which builds its client in place.
    pub const fn check(&self) -> Result<()> {
        let (name, value, rule) = match *self {
            Self { frame_len: ..MIN_FRAME_LEN, .. } => ("frame_len", self.frame_len as u32, "at least 20"),
            Self { window: 0, .. } => ("window", 0, "at least 1"),
            Self { timeout: 0, .. } => ("timeout", 0, "at least 1"),
            Self { client: Some(client), .. } if client > MAX_CLIENT => ("client", client, "below 2^21"),
            _ => return Ok(()),
        };
        Err(Error::Setting { name, value: value as f32, rule })
    }
}

/// What [`Client::poll`](super::Client::poll) asks for or reports. Except to listen or sleep, poll again at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Action {
    /// Send the first `len` bytes of the buffer as one frame.
    Send { len: usize },
    /// Wait for a frame, at the longest `until` that time.
    Listen { until: u64 },
    /// Nothing is due `until` that time, and the radio may be off.
    Sleep { until: u64 },
    /// A batch was trained, or in [short calls](Device::short_calls) a micro-batch.
    Trained,
    /// The device is asked to take part in `round`. It will, unless it now [declines](super::Client::decline).
    #[non_exhaustive]
    Offered { round: u32 },
    /// Until the next poll, the trainer's weights are the model that `round` starts from.
    Model { round: u32 },
    /// The update of `round` counted. After a reset this is said again of the last one.
    Accepted { round: u32 },
    /// The store has lost the optimiser's kept state, which starts again from zero.
    StateLost,
    /// The store has lost the personal layers' weights, which start again from the model's starting weights.
    PersonalLost,
    /// The coordinator refused a hello, an update or a download. The client tries again later.
    Refused(Status),
    /// The run is over after that many `rounds`, and the trainer's weights are its result, with the device's own
    /// personal layers.
    Finished { rounds: u32 },
    /// In [short calls](Device::short_calls): a page of the store or the budget was erased or written.
    Working,
    /// On a sealed link, something that anyone could have sent gave this status. Log it, and act on nothing but
    /// [`Refused`](Self::Refused), which there comes only sealed. The client tries again later.
    Unverified(Status),
    /// The offer's `round` is older than one that the device has had in this run, so it is declined.
    #[non_exhaustive]
    OldRound { round: u32 },
    /// A save failed where the store is only a cache. The round goes on, and the next one downloads more, or the
    /// coordinator alone clips the update.
    StoreFailed,
    /// This round needs the store, and was tried so often that it is declined for a while, to spare the flash.
    OutOfSaves,
    /// The store has lost what sparse uploads had kept back, which starts again from zero.
    ResidualLost,
    /// The device has made all the uploads that its `Budget` allows, so the round is declined.
    BudgetSpent,
    /// The round would have the device add less noise than its `Budget` demands, or none, so it is declined.
    TooLittleNoise,
}
