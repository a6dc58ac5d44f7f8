//! A federation's clients, with their data and state on the GPU from one round to the next.

mod class_weights;
mod optimizer;
mod plan;
mod rule;
mod wave;

use std::cmp::Reverse;
use std::ops::Range;

use class_weights::ClassWeights;
use fedkern::backend::{Operation, RuleKind};
use fedkern::{ClientRule, DropoutKey, ExactSum, LossSum, Model, Training, Turn};
use plan::{Job, Plan};
pub use rule::Rule;
use wave::Wave;

use crate::error::{check_index, check_length, check_size, out_of_order};
use crate::gpu::{Buffer, MOST_ELEMENTS};
use crate::layout::Header;
use crate::program::{Words, header};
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
    /// Where each client's rows lie in the list of all clients' rows.
    owned: Vec<Range<u32>>,
    training: Training,
    rule: ClientRule,
    has_dropout: bool,
    plan: Plan,
    /// That list, and any class weights. The plan points to both.
    _rows: Buffer<u32>,
    _class_weights: Option<ClassWeights>,
    /// Each client's committed state: the algorithm's, and then any that its optimiser keeps.
    records: Buffer<f32>,
    record_len: usize,
    /// The round's model, and then any control.
    server: Buffer<f32>,
    /// The words of the round's exact sums, and room for one of them on the host.
    sums: Vec<Buffer<i64>>,
    sum_words: Vec<i64>,
    wave: Wave,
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
        training.check()?;
        let gpu = data.gpu().clone();
        let parameters = model.trained_len();
        let class_weights = ClassWeights::new(&training, &data, &rows, model.output_shape().len())?;

        let all_rows = rows.concat();
        check_size("the rows of all clients", all_rows.len(), u32::MAX as usize)?;
        let mut owned = Vec::new();
        let mut start = 0;
        for own in &rows {
            owned.push(start..start + own.len() as u32);
            start += own.len() as u32;
        }
        let all_rows = gpu.upload("the clients' rows", &all_rows)?;

        let sums = (0..rule.sums()).map(|_| gpu.allocate("a sum of updates", 2 * parameters));
        let sums = sums.collect::<Result<_>>()?;
        let control_len = if rule == Rule::Scaffold { parameters } else { 0 };
        let server = gpu.allocate("the model", parameters + control_len)?;
        let rule = ClientRule::from(rule);
        let record_len =
            if rule.keeps_state() { parameters } else { 0 } + training.kept_state_len(parameters);
        let records = gpu.allocate("the state of all clients", owned.len().saturating_mul(record_len))?;
        records.clear(0..owned.len() * record_len)?;

        let largest = rows.iter().map(Vec::len).fold(1, usize::max);
        let plan = Plan::new(&Job {
            model,
            training: &training,
            rule,
            data: &data,
            owned: all_rows.pointer(),
            class_weights: class_weights.as_ref(),
            cohort,
            batch: training.batch_size().min(largest),
        })?;
        Ok(Self {
            wave: Wave::new(&plan, cohort)?,
            data,
            owned,
            training,
            rule,
            has_dropout: model.layers().any(|layer| matches!(layer.operation, Operation::Dropout { .. })),
            plan,
            _rows: all_rows,
            _class_weights: class_weights,
            records,
            record_len,
            server,
            sums,
            sum_words: vec![0; 2 * parameters],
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
        self.wave.arenas.slots
    }

    /// Frees the wave, to make room for something else on the GPU, such as a test set.
    ///
    /// [`wave_len`](Self::wave_len) is 0 until the next round, which fits a new wave into the memory that is left.
    pub fn free_wave(&mut self) -> Result<()> {
        self.wave.free(&self.plan)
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
        let parameters = self.plan.vectors.weights.len;
        sums.iter().try_for_each(|sum| check_length("parameters of a sum", parameters, sum.parameters()))?;
        if ![cohort, round.lost].iter().all(|clients| clients.is_sorted_by(|left, right| left < right)) {
            return Err(out_of_order("a cohort names each client once, in ascending order"));
        }
        cohort.iter().try_for_each(|&client| self.record(client).map(drop))?;
        let optimizer = self.training.optimizer_in(round.number);
        optimizer.check()?;
        self.broadcast(round)?;
        self.wave.restore(&self.plan)?;

        let mut headers = Vec::with_capacity(cohort.len());
        for &client in cohort {
            headers.push(self.header(round, optimizer.learning_rate(), client)?);
        }
        // The longest turns come first, so that a wave's clients drop out from its end.
        headers.sort_by_key(|header| Reverse(header[Header::Steps as usize]));
        let mut outcomes = Vec::with_capacity(cohort.len());
        for headers in headers.chunks_mut(self.wave_len()) {
            self.wave.arenas.write_headers(headers)?;
            self.begin(headers.len())?;
            // SAFETY: `new` checked every client's rows, planned for the largest batch, and keeps what the plan points to.
            unsafe { self.wave.train(&self.plan, headers)? };
            self.finish(headers.len())?;
            self.wave.arenas.read_headers(headers)?;
            for (slot, header) in headers.iter().enumerate() {
                outcomes.push(self.outcome(round, slot, header)?);
            }
        }
        outcomes.sort_unstable_by_key(|outcome| outcome.client);

        // An exact sum's words start with the number of its terms, and their weight.
        let mut head = [0; 2];
        for outcome in outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Accepted) {
            head[0] += 1;
            head[1] += i64::from(self.multiple(outcome.client));
        }
        for (sum, words) in sums.iter_mut().zip(&self.sums) {
            words.read_into(0, &mut self.sum_words)?;
            let add = |all: &mut [i64], words: &[i64]| {
                all.iter_mut().zip(words).for_each(|(all, word)| *all = all.wrapping_add(*word));
            };
            sum.reduce(|all| {
                add(all, &head);
                add(&mut all[head.len()..], &self.sum_words);
            });
        }
        Ok(outcomes)
    }

    fn broadcast(&self, round: &Round) -> Result<()> {
        let parameters = self.plan.vectors.weights.len;
        check_length("parameters of the model", parameters, round.model.len())?;
        self.server.write(0, round.model)?;
        if self.is_scaffold() {
            check_length("elements of c", parameters, round.control.len())?;
            self.server.write(parameters, round.control)?;
        }
        self.sums.iter().try_for_each(|sum| sum.clear(0..2 * parameters))
    }

    /// That client's header, as its turn starts.
    fn header(&self, round: &Round, rate: f32, client: u32) -> Result<Words> {
        let turn = Turn { seed: round.seed, round: round.number, client };
        let own = &self.owned[client as usize];
        let schedule = self.training.schedule(turn, own.len() as u32);
        let most_rows = schedule.steps.saturating_mul(schedule.batch.into());
        check_size("the rows that a client trains on in a round", most_rows as usize, MOST_ELEMENTS)?;
        let [low_bits, high_bits, shuffle_low, shuffle_high] = schedule.shuffle;
        let [dropout_low, dropout_high, ..] =
            if self.has_dropout { DropoutKey::new(turn, 0).words() } else { [0; 4] };
        Ok(header(&[
            (Header::Client, client),
            (Header::OwnStart, own.start),
            (Header::OwnRows, own.len() as u32),
            (Header::Batch, schedule.batch),
            (Header::EpochRows, schedule.pass_rows),
            (Header::EpochSteps, schedule.pass_rows.div_ceil(schedule.batch).max(1)),
            (Header::Steps, schedule.steps as u32),
            (Header::LowBits, low_bits),
            (Header::HighBits, high_bits),
            (Header::ShuffleKey0, shuffle_low),
            (Header::ShuffleKey1, shuffle_high),
            (Header::DropoutKey0, dropout_low),
            (Header::DropoutKey1, dropout_high),
            (Header::Rate, rate.to_bits()),
            (Header::Distance, (schedule.steps as f32 * rate).to_bits()),
            (Header::Multiple, self.multiple(client)),
            (Header::Faults, round.loses(client).into()),
        ]))
    }

    /// What the header of that slot says, once its turn has ended.
    fn outcome(&self, round: &Round, slot: usize, header: &Words) -> Result<Outcome> {
        let word = |word: Header| header[word as usize];
        let client = word(Header::Client);
        let [total, excess] = [Header::Loss, Header::LossExcess].map(word).map(f32::from_bits);
        let verdict = match word(Header::Faults) {
            0 => Verdict::Accepted,
            _ if round.loses(client) => Verdict::Lost,
            _ => Verdict::Rejected(self.fault(round, slot)?),
        };
        Ok(Outcome {
            client,
            losses: LossSum::from_parts(total, excess, word(Header::Trained).into()),
            verdict,
        })
    }

    /// For the self-check: that slot's weights, and the first of its last pass's rows if those lie in global memory.
    pub(crate) fn peek(&self, slot: usize) -> Result<(Vec<f32>, Option<u32>)> {
        let weights = self.wave.arenas.read(slot, self.plan.vectors.weights, 1)?;
        let picks = self.plan.resident.is_none().then(|| self.wave.arenas.read(slot, self.plan.picks, 1));
        Ok((weights, picks.transpose()?.map(|picks| picks[0].to_bits())))
    }

    /// What a client's update counts for in a sum.
    fn multiple(&self, client: u32) -> u32 {
        let by_rows = matches!(self.rule.kind(), RuleKind::Plain | RuleKind::FedProx(_));
        if by_rows { self.owned[client as usize].len() as u32 } else { 1 }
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
            .field("wave_len", &self.wave_len())
            .finish_non_exhaustive()
    }
}
