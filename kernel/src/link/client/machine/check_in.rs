//! The hello, and what the device makes of its offer.

use super::{Machine, Phase};
use crate::link::Stamp;
use crate::link::client::channel::MaybeSeal;
use crate::link::client::transfer::Transfer;
use crate::link::client::work::Work;
use crate::link::client::{Action, Cache, Device, Sealing};
use crate::link::wire::{Field, Fields, Head, Message, Outgoing};
use crate::{ARITHMETIC_VERSION, Result};

impl Machine {
    #[inline(never)]
    pub(super) fn check_in(&mut self, seal: MaybeSeal) -> Result<()> {
        let mut head = self.next_head(Head::of_handshake(Message::Hello, &self.device.id));
        head.is_sealed = false;
        if let Some(seal) = seal {
            let Some(number) = seal.next_hello() else { return self.greet(head, *seal) };
            head.round = number;
            head.is_sealed = true;
        }
        self.prepare_hello(head);
        self.hello = self.start_without_payload()?;
        Ok(())
    }

    #[inline(never)]
    fn prepare_hello(&mut self, head: Head) {
        let Device { id, fingerprint, client, boot, .. } = self.device;
        let mut fields = Fields::EMPTY.with_id(id);
        fields[Field::Fingerprint] = fingerprint;
        fields[Field::Arithmetic] = ARITHMETIC_VERSION.into();
        fields[Field::Wish] = client.map_or(0, |client| client + 1).into();
        fields[Field::Retire] = self.retiring.into();
        fields[Field::Boot] = boot.into();
        fields[Field::Follow] = self.follows.into();
        self.transfer = Transfer::up(head, Outgoing::unread(fields, 0));
    }

    #[inline(never)]
    fn greet(&mut self, head: Head, seal: &mut dyn Sealing) -> Result<()> {
        self.start(Transfer::up(Head { message: Message::Greeting, ..head }, seal.greet()?));
        Ok(())
    }

    /// Takes the offer that the transfer has just read.
    pub(super) fn take_offer(&mut self) {
        let fields = self.transfer.fields();
        self.offer.take(fields);
        let before = core::mem::replace(&mut self.work, Work::new(fields)).holder.accepted;
        let accepted = self.work.holder.accepted;
        if accepted.round > 0 && accepted != before {
            self.news = Some(Ok(Action::Accepted { round: accepted.round }));
        }
        self.phase = Phase::Offered;
    }

    #[inline(never)]
    pub(super) fn weigh_offer(&mut self, cache: &dyn Cache) -> Option<Action> {
        let Stamp { run, round } = self.work.stamp();
        // The store remembers across a reset.
        let stored = cache.record().ok().filter(|record| record.run == run);
        let stored = stored.map_or(0, |record| record.round.max(record.candidate_round));
        if self.offer[Field::Current] < stored {
            self.offer[Field::Current] = 0;
        }
        self.phase = Phase::Decline;
        if round == 0 {
            None
        } else if round < stored.max(self.newest_round()) {
            Some(Action::OldRound { round })
        } else if self.offer[Field::Final] == 0 {
            self.phase = Phase::Configure;
            Some(Action::Offered { round })
        } else {
            if !(self.has_result && round == self.newest_round()) {
                self.fetch(Message::Model);
            }
            None
        }
    }

    /// The round of the newest model that it has had in the offer's run, or 0.
    fn newest_round(&self) -> u32 {
        self.newest.filter(|newest| newest.run == self.work.holder.run).map_or(0, |newest| newest.round)
    }

    /// Once an offer's work is done: fetches the current model if it follows the run, and else sleeps.
    pub(super) fn rest(&mut self, now: u64) {
        let current = self.offer[Field::Current];
        self.offer[Field::Current] = 0;
        self.offer[Field::Round] = 0;
        if self.follows && current > self.newest_round() {
            self.work.turn.round = current;
            self.fetch(Message::Model);
        } else {
            self.sleep(now, self.offer[Field::Wait]);
        }
    }
}
