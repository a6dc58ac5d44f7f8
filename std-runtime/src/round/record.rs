//! What a client's record holds, and the order in which it lies in memory.

use std::borrow::Cow;

use fedkern::{Model, Training};

/// A client's record is its algorithm's state, and then any that its optimiser keeps.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordLayout {
    pub algorithm_len: usize,
    pub optimizer_len: usize,
    /// The order in memory. On the disk, and wherever a record is shown, it is canonical.
    pub order: WorkingOrder,
}

/// The two parts of a record.
#[derive(Clone, Copy)]
pub(crate) struct ClientState<'a> {
    pub algorithm: &'a [f32],
    pub optimizer: &'a [f32],
}

impl RecordLayout {
    pub fn len(&self) -> usize {
        self.algorithm_len + self.optimizer_len
    }

    pub fn split<'a>(&self, record: &'a [f32]) -> ClientState<'a> {
        let (algorithm, optimizer) = record.split_at(self.algorithm_len);
        ClientState { algorithm, optimizer }
    }

    /// A copy of a record that is in memory, in canonical order.
    pub fn canonical(&self, record: &[f32]) -> Vec<f32> {
        let mut copy = record.to_vec();
        self.order.leave(&mut copy);
        copy
    }

    pub fn write(&self, record: &mut [f32], state: ClientState) {
        let (algorithm, optimizer) = record.split_at_mut(self.algorithm_len);
        algorithm.copy_from_slice(state.algorithm);
        optimizer.copy_from_slice(state.optimizer);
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
    pub fn of(model: &Model, training: &Training) -> Self {
        let transposed = model.transposed_tensors(&training.optimizer_in(1)).collect();
        Self { parameters: model.trained_len(), transposed }
    }

    /// Rearranges vectors that follow one another, each as long as the model. A rest, such as Adam's count, stays.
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
