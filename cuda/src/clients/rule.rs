//! What each algorithm does on a client, before and after its local update. The operations are in `federation.ptx`.

use fedkern::backend::RuleKind;
use fedkern::{ClientRule, ExactSum, FedDyn, FedProx, Simd};

use super::plan::Vectors;
use super::{Clients, Round};
use crate::gpu::Pointer;
use crate::layout::Header;
use crate::program::{Operation, Parameter, Region, Writes, parameters};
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

fn operation(kernel: &'static str, vector: Region, parameters: Vec<Parameter>) -> Operation {
    Operation::when(Header::Always, kernel, vector.len, parameters)
}

// All these launches rest on one fact, *the layout*: `Clients::new` gave each arena, each client's record and the server's
// buffer the vectors that the rule and the optimiser have, and the first `clients` headers name clients that exist.
impl Clients {
    /// Gives each client of the wave the server's model, its correction, and its optimiser's state.
    pub(super) fn begin(&self, clients: usize) -> Result<()> {
        let Vectors { weights, offsets, states } = self.plan.vectors;
        let [model, control] = self.server_vectors();
        let fill = |to: Region, factor: f32, broadcast: Option<Pointer>, records: Option<Pointer>| {
            operation("begin_turn", to, parameters![Writes(to), factor, broadcast, records, self.record_len])
        };
        let mut operations = vec![fill(weights, 1.0, Some(model), None)];
        if let Some((offsets, scale)) = offsets.zip(self.rule.correction_scale()) {
            let (factor, broadcast) = if self.is_scaffold() { (-1.0, control) } else { (scale, model) };
            let records = self.rule.keeps_state().then(|| self.records.pointer());
            operations.push(fill(offsets, factor, Some(broadcast), records));
        }
        if let Some(states) = states {
            operations.push(fill(states, 0.0, None, self.kept_states().map(|(_, records)| records)));
        }
        // SAFETY: the layout.
        unsafe { self.plan.program.run(&operations, &self.wave.arenas, clients) }
    }

    /// Counts each update's faults in its header, adds the good ones to the round's sums, and commits their state.
    pub(super) fn finish(&self, clients: usize) -> Result<()> {
        let Vectors { weights, offsets, .. } = self.plan.vectors;
        let [model, control] = self.server_vectors();
        let mut operations = Vec::new();
        // The change for each sum, as values and what to take from them.
        let mut changes = vec![(weights, Some(model))];
        if let Some(controls) = self.control_changes() {
            operations.push(operation(
                "control_changes",
                controls,
                parameters![Writes(controls), weights, model, control],
            ));
            changes.push((controls, None));
        }

        let judge = |values: Region, from: Option<Pointer>, limit: f32| {
            operation("judge", values, parameters![values, from, limit])
        };
        operations.extend(changes.iter().map(|&(values, from)| judge(values, from, ExactSum::MAX_CHANGE)));
        operations.extend(self.kept_states().map(|(states, _)| judge(states, None, f32::INFINITY)));

        // Each part of a record is a factor times some values, plus any bases, plus its old self if it adds.
        let commit = |records: Pointer, factor: f32, values: Region, bases: Option<Region>, adds: bool| {
            operation("commit", values, parameters![records, self.record_len, factor, values, bases, adds])
        };
        if let RuleKind::FedDyn(alpha) = self.rule.kind() {
            operations.push(commit(self.records.pointer(), -alpha, weights, offsets, false));
        }
        operations.extend(
            self.control_changes().map(|values| commit(self.records.pointer(), 1.0, values, None, true)),
        );
        operations
            .extend(self.kept_states().map(|(states, records)| commit(records, 1.0, states, None, false)));

        let runs = clients.div_ceil(RUN);
        let sums = changes.iter().zip(&self.sums).map(|(&(values, from), sum)| {
            operation("aggregate", values, parameters![sum.pointer(), values, from, clients, runs])
        });
        // SAFETY: the layout, and a sum has two words for each weight.
        unsafe {
            self.plan.program.run(&operations, &self.wave.arenas, clients)?;
            self.plan.program.run(&Vec::from_iter(sums), &self.wave.arenas, runs)
        }
    }

    /// Has the kernel put the fault of that slot's update into words.
    pub(super) fn fault(&self, round: &Round, slot: usize) -> Result<fedkern::Error> {
        let read = |vector: Option<Region>| {
            vector.map_or(Ok(Vec::new()), |vector| self.wave.arenas.read(slot, vector, 1))
        };
        let controls = read(self.control_changes())?;
        let fault = fedkern::backend::check_kept_state(&read(self.kept_states().map(|(states, _)| states))?)
            .and(ExactSum::check_update(Simd::best(), round.model, &read(Some(self.plan.vectors.weights))?))
            .and(ExactSum::check_update(Simd::best(), &vec![0.0; controls.len()], &controls))
            .err();
        fault.ok_or_else(|| Error::Driver { message: "the GPU refused an update that is good".into() })
    }

    pub(super) fn is_scaffold(&self) -> bool {
        self.rule.kind() == RuleKind::Scaffold
    }

    /// SCAFFOLD's dₖ, which takes the place of the offsets once they are done with.
    fn control_changes(&self) -> Option<Region> {
        self.plan.vectors.offsets.filter(|_| self.is_scaffold())
    }

    /// The model, and SCAFFOLD's control.
    fn server_vectors(&self) -> [Pointer; 2] {
        [self.server.pointer(), self.server.pointer().at(self.plan.vectors.weights.len)]
    }

    /// The optimiser's state, if clients keep it: in an arena, and in the first record.
    fn kept_states(&self) -> Option<(Region, Pointer)> {
        let states = self.plan.vectors.states.filter(|_| self.training.keeps_state())?;
        Some((states, self.records.pointer().at(self.record_len - states.len)))
    }
}
