//! What each algorithm does on a client, before and after its local update. Launches `federation.ptx`.

use fedkern::backend::RuleKind;
use fedkern::{ClientRule, ExactSum, FedDyn, FedProx, Simd};

use super::{Clients, Round, Verdict};
use crate::gpu::{Buffer, Pointer, arguments};
use crate::{Error, Result};

/// The slots that one thread of `aggregate` adds.
const RUN: usize = 32;

/// The client's side of an algorithm. The server's step stays with the kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Rule {
    /// Updates are weighted by their clients' rows.
    FedAvg,
    /// Updates are weighted as FedAvg's.
    FedProx(FedProx),
    /// A client's state is gₖ.
    FedDyn(FedDyn),
    /// A client's state is cₖ. A round needs the server's [control](Round::with_control), and a second sum for dₖ.
    Scaffold,
}

impl Rule {
    /// The sums that a round adds to.
    pub fn sums(self) -> usize {
        if self == Self::Scaffold { 2 } else { 1 }
    }

    /// What the update of a client with that many rows counts for in a sum.
    pub(super) fn multiple(self, rows: usize) -> u32 {
        if matches!(self, Self::FedAvg | Self::FedProx(_)) { rows as u32 } else { 1 }
    }
}

impl From<Rule> for ClientRule {
    fn from(rule: Rule) -> Self {
        match rule {
            Rule::FedAvg => Self::FEDAVG,
            Rule::FedProx(fedprox) => Self::fedprox(fedprox.mu()),
            Rule::FedDyn(feddyn) => Self::feddyn(feddyn.alpha()),
            Rule::Scaffold => Self::SCAFFOLD,
        }
    }
}

impl TryFrom<ClientRule> for Rule {
    type Error = Error;

    /// Refuses a rule that has no twin on a GPU.
    fn try_from(rule: ClientRule) -> Result<Self> {
        let refuse = |what: &str| Err(Error::Unsupported { what: what.into() });
        match rule.kind() {
            _ if rule.quantizer()?.is_some() => refuse("a quantiser"),
            RuleKind::Plain => Ok(Self::FedAvg),
            RuleKind::FedProx(mu) => Ok(Self::FedProx(FedProx::new(mu)?)),
            RuleKind::FedDyn(alpha) => Ok(Self::FedDyn(FedDyn::new(alpha)?)),
            RuleKind::Scaffold => Ok(Self::Scaffold),
            RuleKind::Sent(_) => refuse("a correction that a coordinator sends"),
        }
    }
}

/// The clients of one wave, in the order of their slots.
pub(super) struct Seats<'a> {
    pub clients: &'a [u32],
    /// The same, on the GPU.
    pub numbers: Buffer<u32>,
}

impl Clients {
    /// Gives each client the server's model, its correction, and its optimiser's state.
    pub(super) fn begin(&self, Seats { clients, numbers }: &Seats) -> Result<()> {
        let (&Self { ref gpu, ref wave, rule, parameters, record_len, .. }, slots) = (self, clients.len());
        let [model, control] = self.server_vectors();
        let (factor, broadcast) = if rule == Rule::Scaffold {
            (-1.0, control)
        } else {
            (ClientRule::from(rule).correction_scale().unwrap_or(0.0), model)
        };
        let offsets = ClientRule::from(rule).correction_scale().map(|_| wave.offsets.pointer());
        let records = ClientRule::from(rule).keeps_state().then(|| self.records.pointer());
        let arguments =
            arguments![&wave.weights, model, offsets, factor, broadcast, records, record_len, numbers];
        gpu.for_each("begin_turn", [parameters, slots], arguments)?;
        if !self.training.keeps_state() {
            return wave.states.clear(0..slots * self.stepper.state_len);
        }
        let arguments = arguments![&wave.states, self.kept_states(), record_len, numbers];
        gpu.for_each("fetch_state", [self.stepper.state_len, slots], arguments)
    }

    /// Adds the good updates to the round's sums, and commits their clients' state.
    pub(super) fn finish(&self, round: &Round, seats: &Seats) -> Result<Vec<Verdict>> {
        let (&Self { ref gpu, ref wave, parameters, .. }, slots) = (self, seats.clients.len());
        // The change for each sum, as values and what to take from them.
        let mut changes = vec![(&wave.weights, Some(self.server_vectors()[0]))];
        if self.rule == Rule::Scaffold {
            self.control_changes(round, seats)?;
            changes.push((&wave.gradient, None));
        }
        let lost = Vec::from_iter(seats.clients.iter().map(|&client| u32::from(round.loses(client))));
        let verdicts = &gpu.upload("the verdicts", &lost)?;
        if self.training.keeps_state() {
            gpu.for_each(
                "judge",
                [self.stepper.state_len, slots],
                arguments![verdicts, &wave.states, None, f32::INFINITY],
            )?;
        }
        for &(values, from) in &changes {
            gpu.for_each(
                "judge",
                [parameters, slots],
                arguments![verdicts, values, from, ExactSum::MAX_CHANGE],
            )?;
        }
        let multiples = Vec::from_iter(seats.clients.iter().map(|&client| self.multiple(client)));
        let multiples = &gpu.upload("the updates' weights", &multiples)?;
        for (&(values, from), sum) in changes.iter().zip(&self.sums) {
            let arguments = arguments![sum, values, from, multiples, verdicts, slots];
            gpu.for_each("aggregate", [parameters, slots.div_ceil(RUN)], arguments)?;
        }
        self.commit(seats, verdicts)?;
        let verdict = |(slot, faults): (usize, u32)| match (lost[slot], faults) {
            (1, _) => Ok(Verdict::Lost),
            (_, 0) => Ok(Verdict::Accepted),
            _ => self.fault(round, slot).map(Verdict::Rejected),
        };
        verdicts.read(0..slots)?.into_iter().enumerate().map(verdict).collect()
    }

    /// Writes SCAFFOLD's dₖ over the gradients, which are done with.
    fn control_changes(&self, round: &Round, seats: &Seats) -> Result<()> {
        let rate = self.training.optimizer_in(round.number).learning_rate();
        let distance = |&client: &u32| Ok(self.batches(round, client)?.remaining() as f32 * rate);
        let distances: Vec<f32> = seats.clients.iter().map(distance).collect::<Result<_>>()?;
        let (distances, [model, control]) =
            (&self.gpu.upload("the distances", &distances)?, self.server_vectors());
        let arguments = arguments![&self.wave.gradient, &self.wave.weights, model, control, distances];
        self.gpu.for_each("control_changes", [self.parameters, seats.clients.len()], arguments)
    }

    fn commit(&self, seats: &Seats, verdicts: &Buffer<u32>) -> Result<()> {
        let commit = |records: Pointer,
                      len,
                      factor: f32,
                      values: &Buffer<f32>,
                      bases: Option<Pointer>,
                      adds: bool| {
            let arguments =
                arguments![records, self.record_len, &seats.numbers, verdicts, factor, values, bases, adds];
            self.gpu.for_each("commit", [len, seats.clients.len()], arguments)
        };
        let (records, len, wave) = (self.records.pointer(), self.parameters, &self.wave);
        match self.rule {
            Rule::FedAvg | Rule::FedProx(_) => {}
            Rule::FedDyn(rule) => {
                commit(records, len, -rule.alpha(), &wave.weights, Some(wave.offsets.pointer()), false)?
            }
            Rule::Scaffold => commit(records, len, 1.0, &wave.gradient, None, true)?,
        }
        if self.training.keeps_state() {
            commit(self.kept_states(), self.stepper.state_len, 1.0, &wave.states, None, false)?;
        }
        Ok(())
    }

    /// Has the kernel put a bad update's fault into words.
    fn fault(&self, round: &Round, slot: usize) -> Result<fedkern::Error> {
        let own = |vector: &Buffer<f32>, len: usize| vector.read(slot * len..(slot + 1) * len);
        let (wave, len, simd) = (&self.wave, self.parameters, Simd::best());
        let kept = own(&wave.states, if self.training.keeps_state() { self.stepper.state_len } else { 0 })?;
        let controls = own(&wave.gradient, if self.rule == Rule::Scaffold { len } else { 0 })?;
        let fault = fedkern::backend::check_kept_state(&kept)
            .and(ExactSum::check_update(simd, round.model, &own(&wave.weights, len)?))
            .and(ExactSum::check_update(simd, &vec![0.0; controls.len()], &controls))
            .err();
        fault.ok_or_else(|| Error::Driver { message: "the GPU refused an update that is good".into() })
    }

    /// The model, and SCAFFOLD's control.
    fn server_vectors(&self) -> [Pointer; 2] {
        [self.server.pointer(), self.server.pointer().at(self.parameters)]
    }

    /// The optimiser's part of the first record.
    fn kept_states(&self) -> Pointer {
        self.records.pointer().at(self.record_len - self.stepper.state_len)
    }
}
