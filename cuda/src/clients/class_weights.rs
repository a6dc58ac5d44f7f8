//! The clients' class weights, which the host finds once.

use fedkern::Training;
use fedkern::backend::Weighting;

use crate::error::check_size;
use crate::gpu::{Buffer, MOST_ELEMENTS, Pointer, arguments};
use crate::network::Pass;
use crate::{Data, Result};

/// A weight for each class: one list for all clients, or one for each.
pub(super) struct ClassWeights {
    lists: Buffer<f32>,
    /// The distance from one client's list to the next one's.
    stride: usize,
}

impl ClassWeights {
    /// Those of clients that hold these `rows` of the data, if the training has any. The rows have been checked.
    pub fn new(training: &Training, data: &Data, rows: &[Vec<u32>], outputs: usize) -> Result<Option<Self>> {
        training.check_classes(outputs)?;
        let classes = training.class_weights_len(outputs);
        if classes == 0 {
            return Ok(None);
        }
        let labels = data.labels(classes, rows)?;
        let (lists, stride) = match training.weighting() {
            Weighting::Given(weights) => (weights.to_vec(), 0),
            _ => {
                check_size(
                    "the class weights of all clients",
                    rows.len().saturating_mul(classes),
                    MOST_ELEMENTS,
                )?;
                let mut lists = vec![0.0; rows.len() * classes];
                for (own, list) in rows.iter().zip(lists.chunks_mut(classes)) {
                    training.find_class_weights(own.iter().map(|&row| Ok(labels[row as usize])), list)?;
                }
                (lists, classes)
            }
        };
        Ok(Some(Self { lists: data.gpu().upload("the class weights", &lists)?, stride }))
    }

    /// Multiplies each row's loss, and the gradient of its outputs, by its class's weight.
    ///
    /// # Safety
    /// The pass must be [sound](Pass), and have taken the loss of rows that [`new`](Self::new) was given. `clients` must
    /// have the number of each of its clients, and `losses` a float for each of their rows.
    pub unsafe fn apply(&self, pass: &Pass, clients: &Buffer<u32>, losses: Pointer) -> Result<()> {
        let Some(loss) = &pass.network.loss else { return Ok(()) };
        let rows = arguments![pass.at(loss.gradient), losses, pass.at(loss.targets), loss.gradient.width];
        let weights = arguments![&self.lists, self.stride, clients, pass.rows];
        // SAFETY: the caller's promise. `new` saw that each label has a weight, and gave each client a list.
        unsafe { pass.network.gpu.for_each("weigh_rows", [pass.all_rows(), 1], &[*rows, *weights].concat()) }
    }
}
