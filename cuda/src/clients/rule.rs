//! What each algorithm does on a client, before and after its local update. Launches `federation.ptx`.

use fedkern::backend::RuleKind;
use fedkern::{ClientRule, ExactSum, FedDyn, FedProx, Simd};

use super::{Clients, Members, Round, Verdict, Wave};
use crate::gpu::{Buffer, Pointer, arguments};
use crate::network::Network;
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

// All these launches rest on one fact, *the layout*: `Clients::new` gave each slot of the wave, each client's record and
// the server's buffer the vectors that the rule and the optimiser have, and `Members` names only such slots and clients.
impl Clients {
    /// Gives each client the server's model, its correction, and its optimiser's state.
    pub(super) fn begin(&self, Members { clients, numbers }: &Members) -> Result<()> {
        let Self { network: Network { ref gpu, trained_len, .. }, ref wave, rule, record_len, .. } = *self;
        let [model, control] = self.server_vectors();
        let scale = rule.correction_scale();
        let (factor, broadcast) =
            if self.is_scaffold() { (-1.0, control) } else { (scale.unwrap_or(0.0), model) };
        let offsets = scale.map(|_| wave.offsets.pointer());
        let records = rule.keeps_state().then(|| self.records.pointer());
        let arguments =
            arguments![&wave.weights, model, offsets, factor, broadcast, records, record_len, numbers];
        // SAFETY: the layout.
        unsafe { gpu.for_each("begin_turn", [trained_len, clients.len()], arguments)? };
        if self.kept_len() == 0 {
            return wave.states.clear(0..clients.len() * self.stepper.state_len);
        }
        let arguments = arguments![&wave.states, self.kept_states(), record_len, numbers];
        // SAFETY: the layout.
        unsafe { gpu.for_each("fetch_state", [self.kept_len(), clients.len()], arguments) }
    }

    /// Adds the good updates to the round's sums, and commits their clients' state.
    pub(super) fn finish(&self, round: &Round, members: &Members) -> Result<Vec<Verdict>> {
        let Self { network: Network { ref gpu, trained_len, .. }, ref wave, .. } = *self;
        let slots = members.clients.len();
        // The change for each sum, as values and what to take from them.
        let mut changes = vec![(&wave.weights, Some(self.server_vectors()[0]))];
        if self.is_scaffold() {
            self.control_changes(round, members)?;
            changes.push((&wave.gradient, None));
        }
        let lost = Vec::from_iter(members.clients.iter().map(|&client| u32::from(round.loses(client))));
        let verdicts = &gpu.upload("the verdicts", &lost)?;
        let multiples = Vec::from_iter(members.clients.iter().map(|&client| self.multiple(client)));
        let multiples = &gpu.upload("the updates' weights", &multiples)?;
        // SAFETY: the layout. There is a verdict and a multiple for each slot, and a sum has two words for each weight.
        unsafe {
            let arguments = arguments![verdicts, &wave.states, None, f32::INFINITY];
            gpu.for_each("judge", [self.kept_len(), slots], arguments)?;
            for &(values, from) in &changes {
                let arguments = arguments![verdicts, values, from, ExactSum::MAX_CHANGE];
                gpu.for_each("judge", [trained_len, slots], arguments)?;
            }
            for (&(values, from), sum) in changes.iter().zip(&self.sums) {
                let arguments = arguments![sum, values, from, multiples, verdicts, slots];
                gpu.for_each("aggregate", [trained_len, slots.div_ceil(RUN)], arguments)?;
            }
        }
        self.commit(members, verdicts)?;
        let verdict = |(slot, faults): (usize, u32)| match (lost[slot], faults) {
            (1, _) => Ok(Verdict::Lost),
            (_, 0) => Ok(Verdict::Accepted),
            _ => self.fault(round, slot).map(Verdict::Rejected),
        };
        verdicts.read(0..slots)?.into_iter().enumerate().map(verdict).collect()
    }

    /// Writes SCAFFOLD's dₖ over the gradients, which are done with.
    fn control_changes(&self, round: &Round, Members { clients, .. }: &Members) -> Result<()> {
        let Self { network: Network { ref gpu, trained_len, .. }, ref wave, .. } = *self;
        let rate = self.training.optimizer_in(round.number).learning_rate();
        let distance = |&client: &u32| Ok(self.batches(round, client)?.remaining() as f32 * rate);
        let distances: Vec<f32> = clients.iter().map(distance).collect::<Result<_>>()?;
        let distances = &gpu.upload("the distances", &distances)?;
        let [model, control] = self.server_vectors();
        let arguments = arguments![&wave.gradient, &wave.weights, model, control, distances];
        // SAFETY: the layout, which is SCAFFOLD's, and there is a distance for each slot.
        unsafe { gpu.for_each("control_changes", [trained_len, clients.len()], arguments) }
    }

    /// Writes the next state of each client whose verdict is good.
    fn commit(&self, Members { clients, numbers }: &Members, verdicts: &Buffer<u32>) -> Result<()> {
        let Wave { weights, gradient, offsets, states, .. } = &self.wave;
        // Each part of a record is a factor times some values, plus any bases, plus its old self if it adds.
        let own = match self.rule.kind() {
            RuleKind::FedDyn(alpha) => Some(*arguments![-alpha, weights, offsets, false]),
            RuleKind::Scaffold => Some(*arguments![1.0, gradient, None, true]),
            _ => None,
        };
        let own = own.map(|source| (self.records.pointer(), self.network.trained_len, source));
        let kept = (self.kept_states(), self.kept_len(), *arguments![1.0, states, None, false]);
        for (records, len, source) in own.into_iter().chain([kept]) {
            let arguments = [*arguments![records, self.record_len, numbers, verdicts], source].concat();
            // SAFETY: the layout, and `finish` has a verdict for each slot.
            unsafe { self.network.gpu.for_each("commit", [len, clients.len()], &arguments)? };
        }
        Ok(())
    }

    /// Has the kernel put a bad update's fault into words.
    fn fault(&self, round: &Round, slot: usize) -> Result<fedkern::Error> {
        let own = |vector: &Buffer<f32>, len: usize| vector.read(slot * len..(slot + 1) * len);
        let len = self.network.trained_len;
        let controls = own(&self.wave.gradient, if self.is_scaffold() { len } else { 0 })?;
        let fault = fedkern::backend::check_kept_state(&own(&self.wave.states, self.kept_len())?)
            .and(ExactSum::check_update(Simd::best(), round.model, &own(&self.wave.weights, len)?))
            .and(ExactSum::check_update(Simd::best(), &vec![0.0; controls.len()], &controls))
            .err();
        fault.ok_or_else(|| Error::Driver { message: "the GPU refused an update that is good".into() })
    }

    /// The model, and SCAFFOLD's control.
    fn server_vectors(&self) -> [Pointer; 2] {
        [self.server.pointer(), self.server.pointer().at(self.network.trained_len)]
    }

    /// The length of the optimiser's part of a record. A launch over none does nothing.
    fn kept_len(&self) -> usize {
        self.training.kept_state_len(self.network.trained_len)
    }

    /// The optimiser's part of the first record.
    fn kept_states(&self) -> Pointer {
        self.records.pointer().at(self.record_len - self.kept_len())
    }
}
