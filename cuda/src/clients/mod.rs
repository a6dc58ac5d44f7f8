//! A federation's clients, with their data and state on the GPU from one round to the next.

mod optimizer;
mod rule;
mod schedule;

use std::cmp::Reverse;
use std::ops::Range;

use fedkern::{Batches, ClientRule, ExactSum, LossSum, Model, Training, Turn};
use optimizer::Stepper;
pub use rule::Rule;
use rule::Seats;
use schedule::{Owned, Schedule, Step};

use crate::error::{check_length, check_size};
use crate::gpu::{Buffer, Gpu, MOST_CLIENTS, MOST_ELEMENTS, Pointer, arguments};
use crate::network::{Network, Pass, Task};
use crate::{Data, Result};

/// Trains a round's clients side by side, as [`fedkern::Trainer`] does one after another.
///
/// ```no_run
/// use fedkern::*;
/// use fedkern_cuda::{Clients, Data, Gpu, Round, Rule};
///
/// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];
/// let training = Training::new(Loss::Mse, Optimizer::sgd(0.1));
/// let mut rows = Table::new(3, &[0_u8, 1, 2], &[1_u8, 3, 5])?;
/// let data = Data::upload(&Gpu::open(0)?, &MODEL, Loss::Mse, &mut rows)?;
/// let mut clients = Clients::new(&MODEL, training, Rule::FedAvg, data, vec![vec![0, 1], vec![2]], 2)?;
///
/// let mut theta = [0.0; 2];
/// for number in 1..=100 {
///     let mut sums = [ExactSum::new(Simd::best(), vec![0; ExactSum::memory_len(2)])?];
///     clients.train(&Round::new(0, number, &theta), &[0, 1], &mut sums)?;
///     fedavg(&mut theta, &mut sums[0])?;
/// }
/// # Ok::<(), fedkern_cuda::Error>(())
/// ```
pub struct Clients {
    gpu: Gpu,
    data: Data,
    /// The rows of the data that the clients hold, one client's after another, and where each one's lie.
    rows: Buffer<u32>,
    owned: Vec<Owned>,
    network: Network,
    training: Training,
    rule: Rule,
    stepper: Stepper,
    parameters: usize,
    /// Each client's committed state: the algorithm's, and then any that its optimiser keeps.
    records: Buffer<f32>,
    record_len: usize,
    /// The round's model, and then any control.
    server: Buffer<f32>,
    /// The words of the round's exact sums.
    sums: Vec<Buffer<i64>>,
    wave: Wave,
}

/// Room for the clients that train at once. In each vector, a slot's part follows the last one's.
struct Wave {
    slots: usize,
    /// How many slots were asked for, and what each needs of the buffers below.
    wanted: usize,
    lens: [usize; 6],
    weights: Buffer<f32>,
    gradient: Buffer<f32>,
    offsets: Buffer<f32>,
    states: Buffer<f32>,
    scratch: Buffer<f32>,
    workspace: Buffer<f32>,
}

impl Wave {
    /// For `wanted` clients or as many as fit, each of which needs `lens` of the buffers.
    fn new(gpu: &Gpu, wanted: usize, lens: [usize; 6]) -> Result<Self> {
        let longest = lens.into_iter().fold(1, usize::max);
        check_size("the state of one client's optimiser", longest, MOST_ELEMENTS)?;
        let wanted = wanted.min(MOST_CLIENTS).min(MOST_ELEMENTS / longest);
        Self::with_slots(gpu, gpu.room_for("training one client", wanted, lens.iter().sum())?, wanted, lens)
    }

    fn with_slots(gpu: &Gpu, slots: usize, wanted: usize, lens: [usize; 6]) -> Result<Self> {
        let buffer = |index: usize| gpu.allocate("a wave of clients", slots * lens[index]);
        let (weights, gradient, offsets) = (buffer(0)?, buffer(1)?, buffer(2)?);
        Ok(Self {
            slots,
            wanted,
            lens,
            weights,
            gradient,
            offsets,
            states: buffer(3)?,
            scratch: buffer(4)?,
            workspace: buffer(5)?,
        })
    }
}

/// What the server tells every client of a round.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    seed: u64,
    number: u32,
    model: &'a [f32],
    control: &'a [f32],
    lost: &'a [u32],
}

impl<'a> Round<'a> {
    /// The round of that `number`, from 1, of the experiment with that seed. `model` is θ.
    pub fn new(seed: u64, number: u32, model: &'a [f32]) -> Self {
        Self { seed, number, model, control: &[], lost: &[] }
    }

    /// Sets SCAFFOLD's c. No other rule reads it.
    pub fn with_control(self, control: &'a [f32]) -> Self {
        Self { control, ..self }
    }

    /// Has those clients, whose numbers ascend, train in vain.
    pub fn with_lost(self, lost: &'a [u32]) -> Self {
        Self { lost, ..self }
    }

    fn loses(&self, client: u32) -> bool {
        self.lost.binary_search(&client).is_ok()
    }
}

/// How a client's turn went.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// Its number.
    pub client: u32,
    /// The data loss of the rows that it trained on.
    pub losses: LossSum,
    /// What became of its update.
    pub verdict: Verdict,
}

/// What became of an update. Only an accepted one changes anything.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is in the sums, and its client's state is committed.
    Accepted,
    /// It was among the round's [lost](Round::with_lost) ones.
    Lost,
    /// It was not finite, or out of range.
    Rejected(fedkern::Error),
}

impl Clients {
    /// Clients that each hold those `rows` of the data, with their state at zero.
    ///
    /// It takes its memory now, for waves of `cohort` clients, or of as many as fit.
    pub fn new(
        model: &Model,
        training: Training,
        rule: Rule,
        data: Data,
        rows: Vec<Vec<u32>>,
        cohort: usize,
    ) -> Result<Self> {
        rows.iter().try_for_each(|own| data.check(model, training.loss(), own))?;
        let (gpu, parameters) = (data.gpu().clone(), model.trained_len());
        let largest = rows.iter().map(Vec::len).max().unwrap_or(0);
        let first_batch = training.batches(Turn { seed: 0, round: 1, client: 0 }, largest)?.next();
        let batch = first_batch.map_or(1, |batch| batch.rows().len());
        let network =
            Network::new(&gpu, model, Task { rows: batch, backward: true, loss: Some(training.loss()) })?;
        let stepper = Stepper::new(&gpu, model, &training.optimizer_in(1))?;

        let all_rows = rows.concat();
        check_size("the rows of all clients", all_rows.len(), u32::MAX as usize)?;
        let (owned, rows) = (Owned::of(&rows), gpu.upload("the clients' rows", &all_rows)?);

        let if_any = |present: bool, len: usize| if present { len } else { 0 };
        let record_len = if_any(ClientRule::from(rule).keeps_state(), parameters)
            + if_any(training.keeps_state(), stepper.state_len);
        let records = gpu.allocate("the state of all clients", owned.len() * record_len)?;
        records.clear(0..owned.len() * record_len)?;
        let server = gpu.allocate("the model", parameters + if_any(rule == Rule::Scaffold, parameters))?;
        let sums = (0..rule.sums())
            .map(|_| gpu.allocate("a sum of updates", 2 * parameters))
            .collect::<Result<_>>()?;
        let offsets = if_any(ClientRule::from(rule).correction_scale().is_some(), parameters);
        let lens = [
            parameters,
            if_any(stepper.needs_gradient() || rule == Rule::Scaffold, parameters),
            offsets,
            stepper.state_len,
            stepper.scratch_len(),
            batch * network.width,
        ];
        let wave = Wave::new(&gpu, cohort, lens)?;
        Ok(Self {
            gpu,
            data,
            rows,
            owned,
            network,
            training,
            rule,
            stepper,
            parameters,
            records,
            record_len,
            server,
            sums,
            wave,
        })
    }

    /// The most clients that train at once. A larger cohort runs in waves, to the same bits.
    pub fn wave_len(&self) -> usize {
        self.wave.slots
    }

    /// Frees the wave, to make room for something else on the GPU, such as a test set.
    ///
    /// [`wave_len`](Self::wave_len) is 0 until the next round, which fits a new wave into the memory that is left.
    pub fn free_wave(&mut self) -> Result<()> {
        self.wave = Wave::with_slots(&self.gpu, 0, self.wave.wanted, self.wave.lens)?;
        Ok(())
    }

    /// The data that they train on.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// A client's committed state: the algorithm's, and then any that its optimiser keeps. No zero is negative.
    pub fn state(&self, client: u32) -> Result<Vec<f32>> {
        let state = self.records.read(self.record(client)?)?;
        Ok(state.into_iter().map(|value| if value == 0.0 { 0.0 } else { value }).collect())
    }

    /// Replaces a client's [`state`](Self::state).
    pub fn set_state(&mut self, client: u32, state: &[f32]) -> Result<()> {
        check_length("elements of a client's state", self.record_len, state.len())?;
        self.records.write(self.record(client)?.start, state)
    }

    /// Runs the local update of each client of `cohort`, whose numbers ascend. It adds the good updates to the
    /// rule's [`sums`](Rule::sums), and commits their clients' state. The outcomes come in the cohort's order.
    pub fn train<M: AsRef<[i64]> + AsMut<[i64]>>(
        &mut self,
        round: &Round,
        cohort: &[u32],
        sums: &mut [ExactSum<M>],
    ) -> Result<Vec<Outcome>> {
        check_length("sums of updates", self.rule.sums(), sums.len())?;
        sums.iter()
            .try_for_each(|sum| check_length("parameters of a sum", self.parameters, sum.parameters()))?;
        if ![cohort, round.lost].iter().all(|clients| clients.is_sorted_by(|left, right| left < right)) {
            return Err(fedkern::Error::Order {
                rule: "a cohort names each client once, in ascending order",
            }
            .into());
        }
        cohort.iter().try_for_each(|&client| self.record(client).map(drop))?;
        self.broadcast(round)?;
        if self.wave.slots == 0 {
            self.wave = Wave::new(&self.gpu, self.wave.wanted, self.wave.lens)?;
        }

        // A client with more rows never has fewer steps, so a wave's clients drop out from its end.
        let (mut order, mut outcomes) = (cohort.to_vec(), Vec::new());
        order.sort_by_key(|&client| Reverse(self.owned[client as usize].len));
        for clients in order.chunks(self.wave.slots) {
            let seats = Seats { clients, numbers: self.gpu.upload("a wave's clients", clients)? };
            self.begin(&seats)?;
            let turns = clients.iter().zip(self.run_wave(round, clients)?).zip(self.finish(round, &seats)?);
            outcomes.extend(turns.map(|((&client, losses), verdict)| Outcome { client, losses, verdict }));
        }
        outcomes.sort_unstable_by_key(|outcome| outcome.client);

        // An exact sum's words start with the number of its terms, and their weight.
        let accepted = outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Accepted);
        let head =
            [accepted.clone().count() as i64, accepted.map(|one| i64::from(self.multiple(one.client))).sum()];
        for (sum, words) in sums.iter_mut().zip(&self.sums) {
            let words = head.into_iter().chain(words.read(0..2 * self.parameters)?);
            sum.reduce(|all| all.iter_mut().zip(words).for_each(|(all, word)| *all = all.wrapping_add(word)));
        }
        Ok(outcomes)
    }

    fn broadcast(&self, round: &Round) -> Result<()> {
        self.training.optimizer_in(round.number).check()?;
        check_length("parameters of the model", self.parameters, round.model.len())?;
        self.server.write(0, round.model)?;
        if self.rule == Rule::Scaffold {
            check_length("elements of c", self.parameters, round.control.len())?;
            self.server.write(self.parameters, round.control)?;
        }
        self.sums.iter().try_for_each(|sum| sum.clear(0..2 * self.parameters))
    }

    /// Every step of those clients' turns.
    fn run_wave(&self, round: &Round, clients: &[u32]) -> Result<Vec<LossSum>> {
        let turn = |&client: &u32| Ok((self.owned[client as usize], self.batches(round, client)?));
        let mut turns: Vec<_> = clients.iter().map(turn).collect::<Result<_>>()?;
        let (optimizer, mut totals) =
            (self.training.optimizer_in(round.number), vec![LossSum::default(); clients.len()]);
        while let Some(Schedule { steps, words, batches, width }) =
            Schedule::next(&mut turns, self.network.has_dropout)
        {
            let (gpu, rows) = (&self.gpu, batches.len() * width);
            let (table, picks) =
                (gpu.upload("a schedule", &words)?, gpu.allocate::<u32>("a list of rows", rows)?);
            let (batches, losses) =
                (gpu.upload("a schedule", batches.as_flattened())?, gpu.allocate("the losses", rows)?);
            gpu.for_each("pick_rows", [rows, 1], arguments![&picks, &self.rows, &batches, width])?;
            for step in &steps {
                let (pass, first_row) = (self.pass(step, table.pointer()), step.first_batch * width);
                let (picks, losses) = (picks.pointer().at(first_row), losses.pointer().at(step.first_loss));
                self.data.run(&pass, &self.network, (picks, width), losses)?;
                self.stepper.descend(
                    pass,
                    &self.wave,
                    &optimizer,
                    ClientRule::from(self.rule).correction_scale(),
                )?;
            }
            let losses: Vec<f32> = losses.read(0..steps.iter().map(|step| step.clients * step.rows).sum())?;
            for step in &steps {
                let batches =
                    losses[step.first_loss..].chunks(step.rows).zip(&words[step.sizes..][..step.clients]);
                for (total, (losses, &size)) in totals.iter_mut().zip(batches) {
                    losses[..size as usize].iter().for_each(|&loss| total.add(loss));
                }
            }
        }
        Ok(totals)
    }

    fn pass(&self, step: &Step, words: Pointer) -> Pass<'_> {
        let Self { gpu, network, wave, .. } = self;
        let mut pass = network.pass(gpu, &wave.workspace, wave.weights.pointer(), [step.clients, step.rows]);
        (pass.sizes, pass.dropout) =
            (Some(words.at(step.sizes)), network.has_dropout.then(|| words.at(step.keys)));
        pass
    }

    fn batches(&self, round: &Round, client: u32) -> Result<Batches> {
        let turn = Turn { seed: round.seed, round: round.number, client };
        Ok(self.training.batches(turn, self.owned[client as usize].len as usize)?)
    }

    fn multiple(&self, client: u32) -> u32 {
        self.rule.multiple(self.owned[client as usize].len as usize)
    }

    fn record(&self, client: u32) -> Result<Range<usize>> {
        let (client, len) = (client as usize, self.owned.len());
        if client >= len {
            return Err(fedkern::Error::Boundaries { from: client, to: client + 1, len }.into());
        }
        Ok(client * self.record_len..(client + 1) * self.record_len)
    }
}

impl std::fmt::Debug for Clients {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Clients")
            .field("rule", &self.rule)
            .field("wave_len", &self.wave.slots)
            .finish_non_exhaustive()
    }
}
