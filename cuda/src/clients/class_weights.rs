//! The clients' class weights, which the host finds once.

use fedkern::Training;
use fedkern::backend::Weighting;

use crate::error::check_size;
use crate::gpu::{Buffer, MOST_ELEMENTS, Pointer};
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

    /// The first client's list, and the distance to the next one's.
    pub fn lists(&self) -> (Pointer, usize) {
        (self.lists.pointer(), self.stride)
    }
}
