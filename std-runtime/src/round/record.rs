//! What a client's record holds, and the order in which it lies in memory.

use std::borrow::Cow;
use std::sync::Arc;

use fedkern::backend::copy_floats;
use fedkern::{Model, Simd, Training};

/// A client's record is its algorithm's state, then any that its optimiser keeps, then what its sparse uploads have kept
/// back, and then its personal weights.
///
/// On the disk, and wherever a record is shown, each part is in canonical order.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordLayout {
    pub algorithm_len: usize,
    pub optimizer_len: usize,
    /// A residual is canonical in memory too.
    pub residual_len: usize,
    /// The personal weights of a client that has not trained yet. These are canonical in memory too.
    pub personal_start: Arc<[f32]>,
    /// The order in memory of the algorithm's state, and of all else that is as long as θ.
    pub shared_order: WorkingOrder,
    /// That of the optimiser's state, which covers the personal weights too.
    pub trained_order: WorkingOrder,
}

/// The parts of a record.
#[derive(Clone, Copy, Default)]
pub(crate) struct ClientState<'a> {
    pub algorithm: &'a [f32],
    pub optimizer: &'a [f32],
    pub residual: &'a [f32],
    pub personal: &'a [f32],
}

impl RecordLayout {
    /// What is left of it where the clients are devices, which keep all but the algorithm's state to themselves.
    pub fn of_coordinator(self) -> Self {
        Self { optimizer_len: 0, residual_len: 0, personal_start: Arc::default(), ..self }
    }

    pub fn len(&self) -> usize {
        self.algorithm_len + self.optimizer_len + self.residual_len + self.personal_len()
    }

    pub fn personal_len(&self) -> usize {
        self.personal_start.len()
    }

    /// The record of a client that has not trained yet.
    pub fn new_record(&self) -> Vec<f32> {
        let mut record = vec![0.0; self.len()];
        record[self.len() - self.personal_len()..].copy_from_slice(&self.personal_start);
        record
    }

    pub fn split<'a>(&self, record: &'a [f32]) -> ClientState<'a> {
        let (algorithm, rest) = record.split_at(self.algorithm_len);
        let (optimizer, rest) = rest.split_at(self.optimizer_len);
        let (residual, personal) = rest.split_at(self.residual_len);
        ClientState { algorithm, optimizer, residual, personal }
    }

    fn split_mut<'a>(&self, record: &'a mut [f32]) -> [&'a mut [f32]; 4] {
        let (algorithm, rest) = record.split_at_mut(self.algorithm_len);
        let (optimizer, rest) = rest.split_at_mut(self.optimizer_len);
        let (residual, personal) = rest.split_at_mut(self.residual_len);
        [algorithm, optimizer, residual, personal]
    }

    /// Rearranges a canonical record as it lies in memory.
    pub fn enter(&self, record: &mut [f32]) {
        let [algorithm, optimizer, ..] = self.split_mut(record);
        self.shared_order.enter(algorithm);
        self.trained_order.enter(optimizer);
    }

    /// Brings a record that is in memory into canonical order.
    pub fn leave(&self, record: &mut [f32]) {
        let [algorithm, optimizer, ..] = self.split_mut(record);
        self.shared_order.leave(algorithm);
        self.trained_order.leave(optimizer);
    }

    /// A copy of a record that is in memory, in canonical order.
    pub fn canonical(&self, record: &[f32]) -> Vec<f32> {
        let mut copy = record.to_vec();
        self.leave(&mut copy);
        copy
    }

    pub fn write(&self, simd: Simd, record: &mut [f32], state: ClientState) {
        let [algorithm, optimizer, residual, personal] = self.split_mut(record);
        copy_floats(simd, algorithm, state.algorithm);
        copy_floats(simd, optimizer, state.optimizer);
        copy_floats(simd, residual, state.residual);
        copy_floats(simd, personal, state.personal);
    }
}

/// The order of a kernel trainer's vectors, in which some tensors are transposed. The default is the canonical one.
///
/// A small client would spend much of its turn on transposes, so the simulator keeps whole rounds in this order.
#[derive(Clone, Debug, Default)]
pub(crate) struct WorkingOrder {
    parameters: usize,
    /// Where each such tensor starts, and its canonical rows and columns.
    transposed: Vec<(usize, [usize; 2])>,
}

impl WorkingOrder {
    /// That of a model's first `parameters`.
    pub fn of(model: &Model, training: &Training, parameters: usize) -> Self {
        let tensors = model.transposed_tensors(&training.optimizer_in(1));
        Self { parameters, transposed: tensors.filter(|&(start, _)| start < parameters).collect() }
    }

    /// Rearranges vectors that follow one another, each of its length. A rest, such as Adam's count, stays.
    pub fn enter<T: Copy>(&self, vectors: &mut [T]) {
        self.transpose(vectors, |size| size);
    }

    /// A canonical vector in this order.
    pub fn working<'a>(&self, vector: &'a [f32]) -> Cow<'a, [f32]> {
        let mut working = Cow::from(vector);
        if !self.transposed.is_empty() {
            self.enter(working.to_mut());
        }
        working
    }

    /// Brings vectors back into canonical order.
    pub fn leave<T: Copy>(&self, vectors: &mut [T]) {
        self.transpose(vectors, |[rows, cols]| [cols, rows]);
    }

    fn transpose<T: Copy>(&self, vectors: &mut [T], size_now: impl Fn([usize; 2]) -> [usize; 2]) {
        /// So many rows are read side by side, so that each cache line is fetched once.
        const BAND: usize = 16;

        for &(start, size) in &self.transposed {
            let [rows, cols] = size_now(size);
            for vector in vectors.chunks_exact_mut(self.parameters) {
                let tensor = &mut vector[start..][..rows * cols];
                let before = tensor.to_vec();
                for (number, band) in before.chunks(BAND * cols).enumerate() {
                    for (col, line) in tensor.chunks_exact_mut(rows).enumerate() {
                        let column = band.chunks_exact(cols).map(|row| row[col]);
                        line[number * BAND..]
                            .iter_mut()
                            .zip(column)
                            .for_each(|(place, value)| *place = value);
                    }
                }
            }
        }
    }
}
