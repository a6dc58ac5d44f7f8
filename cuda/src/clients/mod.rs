//! A federation's clients, with their data and state on the GPU from one round to the next.

mod class_weights;
mod optimizer;
mod rule;
mod schedule;

use std::cmp::Reverse;
use std::ops::Range;

use class_weights::ClassWeights;
use fedkern::backend::RuleKind;
use fedkern::{Batches, ClientRule, ExactSum, LossSum, Model, Training, Turn};
use optimizer::Stepper;
pub use rule::Rule;
use schedule::{Owned, Schedule};

use crate::error::{check_index, check_length, check_size, out_of_order};
use crate::gpu::{Buffer, Gpu, MOST_CLIENTS, MOST_ELEMENTS, arguments};
use crate::network::{Network, Pass, Task};
use crate::{Data, Error, Result};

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
    data: Data,
    /// The rows of the data that the clients hold, one client's after another, and where each one's lie.
    rows: Buffer<u32>,
    owned: Vec<Owned>,
    network: Network,
    training: Training,
    class_weights: Option<ClassWeights>,
    rule: ClientRule,
    stepper: Stepper,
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

/// The clients of one wave, in the order of their slots. Each is one that exists, and the wave has a slot for each.
struct Members<'a> {
    clients: &'a [u32],
    /// The same numbers, on the GPU.
    numbers: Buffer<u32>,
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

        Ok(Self {
            slots,
            wanted,
            lens,
            weights: buffer(0)?,
            gradient: buffer(1)?,
            offsets: buffer(2)?,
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
        Self::check_model(model)?;
        rows.iter().try_for_each(|own| data.check(model, training.loss(), own))?;
        let gpu = data.gpu().clone();
        let parameters = model.trained_len();
        let largest = rows.iter().map(Vec::len).max().unwrap_or(0);
        let first_batch = training.batches(Turn { seed: 0, round: 1, client: 0 }, largest)?.next();
        let batch = first_batch.map_or(1, |batch| batch.rows().len());
        let network =
            Network::new(&gpu, model, Task { rows: batch, backward: true, loss: Some(training.loss()) })?;
        let stepper = Stepper::new(&gpu, model, &training.optimizer_in(1))?;
        let class_weights = ClassWeights::new(&training, &data, &rows, model.output_shape().len())?;

        let all_rows = rows.concat();
        check_size("the rows of all clients", all_rows.len(), u32::MAX as usize)?;
        let owned = Owned::of(&rows);
        let rows = gpu.upload("the clients' rows", &all_rows)?;

        let sums = (0..rule.sums()).map(|_| gpu.allocate("a sum of updates", 2 * parameters));
        let sums = sums.collect::<Result<_>>()?;
        let is_scaffold = rule == Rule::Scaffold;
        let rule = ClientRule::from(rule);
        let vector_if = |present: bool| if present { parameters } else { 0 };
        let record_len = vector_if(rule.keeps_state()) + training.kept_state_len(parameters);
        let records = gpu.allocate("the state of all clients", owned.len().saturating_mul(record_len))?;
        records.clear(0..owned.len() * record_len)?;
        let server = gpu.allocate("the model", parameters + vector_if(is_scaffold))?;
        let lens = [
            parameters,
            vector_if(stepper.needs_gradient() || is_scaffold),
            vector_if(rule.correction_scale().is_some()),
            stepper.state_len,
            stepper.scratch_len(),
            batch * network.width,
        ];
        let wave = Wave::new(&gpu, cohort, lens)?;
        Ok(Self {
            data,
            rows,
            owned,
            network,
            training,
            class_weights,
            rule,
            stepper,
            records,
            record_len,
            server,
            sums,
            wave,
        })
    }

    /// [`check_model`](crate::check_model), and what only a federation refuses. It needs no GPU.
    #[doc(hidden)] // For the runtime, which refuses before it looks for one.
    pub fn check_model(model: &Model) -> Result<()> {
        crate::check_model(model)?;
        match model.layers().find(|layer| layer.personal) {
            Some(layer) => {
                Err(Error::Unsupported { what: format!("the layer `{}` with `personal`", layer.name) })
            }
            None => Ok(()),
        }
    }

    /// The most clients that train at once. A larger cohort runs in waves, to the same bits.
    pub fn wave_len(&self) -> usize {
        self.wave.slots
    }

    /// Frees the wave, to make room for something else on the GPU, such as a test set.
    ///
    /// [`wave_len`](Self::wave_len) is 0 until the next round, which fits a new wave into the memory that is left.
    pub fn free_wave(&mut self) -> Result<()> {
        self.wave = Wave::with_slots(&self.network.gpu, 0, self.wave.wanted, self.wave.lens)?;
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
        check_length("sums of updates", self.sums.len(), sums.len())?;
        let parameters = self.network.trained_len;
        sums.iter().try_for_each(|sum| check_length("parameters of a sum", parameters, sum.parameters()))?;
        if ![cohort, round.lost].iter().all(|clients| clients.is_sorted_by(|left, right| left < right)) {
            return Err(out_of_order("a cohort names each client once, in ascending order"));
        }
        cohort.iter().try_for_each(|&client| self.record(client).map(drop))?;
        self.broadcast(round)?;
        if self.wave.slots == 0 {
            self.wave = Wave::new(&self.network.gpu, self.wave.wanted, self.wave.lens)?;
        }

        // A client with more rows never has fewer steps, so a wave's clients drop out from its end.
        let mut order = cohort.to_vec();
        order.sort_by_key(|&client| Reverse(self.owned[client as usize].len));
        let mut outcomes = Vec::new();
        for clients in order.chunks(self.wave.slots) {
            let members = Members { clients, numbers: self.network.gpu.upload("a wave's clients", clients)? };
            self.begin(&members)?;
            let losses = self.run_wave(round, &members)?;
            let turns = clients.iter().zip(losses).zip(self.finish(round, &members)?);
            outcomes.extend(turns.map(|((&client, losses), verdict)| Outcome { client, losses, verdict }));
        }
        outcomes.sort_unstable_by_key(|outcome| outcome.client);

        // An exact sum's words start with the number of its terms, and their weight.
        let accepted = outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Accepted);
        let head =
            [accepted.clone().count() as i64, accepted.map(|one| i64::from(self.multiple(one.client))).sum()];
        for (sum, words) in sums.iter_mut().zip(&self.sums) {
            let words = head.into_iter().chain(words.read(0..2 * parameters)?);
            sum.reduce(|all| all.iter_mut().zip(words).for_each(|(all, word)| *all = all.wrapping_add(word)));
        }
        Ok(outcomes)
    }

    fn broadcast(&self, round: &Round) -> Result<()> {
        let parameters = self.network.trained_len;
        self.training.optimizer_in(round.number).check()?;
        check_length("parameters of the model", parameters, round.model.len())?;
        self.server.write(0, round.model)?;
        if self.is_scaffold() {
            check_length("elements of c", parameters, round.control.len())?;
            self.server.write(parameters, round.control)?;
        }
        self.sums.iter().try_for_each(|sum| sum.clear(0..2 * parameters))
    }

    /// Every step of those clients' turns.
    fn run_wave(&self, round: &Round, Members { clients, numbers }: &Members) -> Result<Vec<LossSum>> {
        let Self { network, wave, .. } = self;
        let gpu = &network.gpu;
        let optimizer = self.training.optimizer_in(round.number);
        let turn = |&client: &u32| Ok((self.owned[client as usize], self.batches(round, client)?));
        let mut turns: Vec<_> = clients.iter().map(turn).collect::<Result<_>>()?;
        let mut totals = vec![LossSum::default(); clients.len()];
        while let Some(Schedule { steps, words, batches, width }) =
            Schedule::next(&mut turns, network.has_dropout)
        {
            let rows = batches.len() * width;
            let table = gpu.upload("a schedule", &words)?;
            let picks = gpu.allocate::<u32>("a list of rows", rows)?;
            let batches = gpu.upload("a schedule", batches.as_flattened())?;
            let losses = gpu.allocate::<f32>("the losses", rows)?;
            // SAFETY: each batch has room for `width` picks, and picks only among its own client's rows.
            unsafe { gpu.for_each("pick_rows", [rows, 1], arguments![&picks, &self.rows, &batches, width])? };
            for step in &steps {
                let pass = Pass {
                    sizes: Some(table.pointer().at(step.sizes)),
                    dropout: network.has_dropout.then(|| table.pointer().at(step.keys)),
                    ..network.pass(&wave.workspace, &wave.weights, [step.clients, step.rows])
                };
                let picks = picks.pointer().at(step.first_batch * width);
                let losses = losses.pointer().at(step.first_loss);
                // SAFETY: `new` checked every client's rows, and made the network and the wave for the largest batch
                // and for this optimiser and rule. The schedule has a size, a key, picks and losses for each batch.
                unsafe {
                    self.data.run(&pass, picks, width, losses)?;
                    if let Some(class_weights) = &self.class_weights {
                        class_weights.apply(&pass, numbers, losses)?;
                    }
                    self.stepper.descend(&pass, wave, &optimizer, self.rule.correction_scale())?;
                }
            }
            let losses = losses.read(0..steps.iter().map(|step| step.clients * step.rows).sum())?;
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

    fn is_scaffold(&self) -> bool {
        self.rule.kind() == RuleKind::Scaffold
    }

    fn batches(&self, round: &Round, client: u32) -> Result<Batches> {
        let turn = Turn { seed: round.seed, round: round.number, client };
        Ok(self.training.batches(turn, self.owned[client as usize].len as usize)?)
    }

    /// What a client's update counts for in a sum.
    fn multiple(&self, client: u32) -> u32 {
        let by_rows = matches!(self.rule.kind(), RuleKind::Plain | RuleKind::FedProx(_));
        if by_rows { self.owned[client as usize].len } else { 1 }
    }

    fn record(&self, client: u32) -> Result<Range<usize>> {
        let client = client as usize;
        check_index(client, self.owned.len())?;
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
