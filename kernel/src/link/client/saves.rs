//! What a round may cost the flash, however often it is offered.

use crate::link::Stamp;

/// No try at a round begins after this many saves. A round that stores θ takes two at its first try, and any takes one at each
/// further try on other rows.
const FREE_SAVES: u32 = 4;

/// After this many milliseconds, about nine minutes, a round gets one more save, and another whenever its age has doubled.
/// So a round that needs this device is not stuck for good, and a year costs 16 saves.
const FIRST_PAUSE: u64 = 1 << 19;

/// What a client remembers of its saves, from one offer to the next.
#[derive(Clone, Debug)]
pub(super) struct Saves {
    round: Stamp,
    /// When that round was first tried.
    since: u64,
    begun: u32,
    /// Whether this try may save.
    pub may_begin: bool,
    /// One has failed since the reset, so a slot may be worn.
    pub has_failed: bool,
}

impl Saves {
    pub const NONE: Self =
        Self { round: Stamp { run: 0, round: 0 }, since: 0, begun: 0, may_begin: true, has_failed: false };

    /// At the start of each try at a round.
    pub fn try_round(&mut self, round: Stamp, now: u64) {
        if round != self.round {
            self.round = round;
            self.since = now;
            self.begun = 0;
        }
        let pauses = now.saturating_sub(self.since) / FIRST_PAUSE;
        self.may_begin = self.begun < FREE_SAVES + (u64::BITS - pauses.leading_zeros());
    }

    pub fn count(&mut self) {
        self.begun += 1;
    }
}
