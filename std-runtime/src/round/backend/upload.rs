//! Puts a dataset on a GPU: its rows, or in their place the outputs of the network's frozen prefix.
//!
//! The host's cores compute those outputs, so a prefix may hold what no GPU runs, such as an int8 trunk. Either copy
//! leads to the same bits.

use std::ops::Range;
use std::sync::Arc;

use fedkern::{Loss, Samples};
use fedkern_cuda::{Clients, Data, Gpu};

use super::Cpu;
use crate::base::{Error, Options, Result};
use crate::data::Dataset;
use crate::model::Network;
use crate::model::learner::Rows;

/// About how many of a prefix's outputs the host holds at once.
const PIECE_FLOATS: usize = 1 << 24;
/// A piece is cut into this many parts for each thread, so that they finish close together.
const PARTS_PER_THREAD: usize = 4;

pub(super) struct Uploader {
    ordinal: usize,
    loss: Loss,
    whole: Arc<Network>,
    cut: Option<Cut>,
}

/// The halves of a network that has a frozen prefix, and the cores that run the first.
struct Cut {
    prefix: Network,
    head: Arc<Network>,
    cpu: Cpu,
}

impl Uploader {
    /// Refuses a network whose head does not run on a GPU. It needs none for that.
    pub fn new(network: &Network, loss: Loss, ordinal: usize, options: &Options) -> Result<Self> {
        let fail = Error::gpu(ordinal);
        if network.trunk().is_some() && network.weights().is_empty() {
            let what = "an int8 trunk with nothing to train after it".into();
            return Err(fail(fedkern_cuda::Error::Unsupported { what }));
        }
        let cut = match network.cut_after_prefix() {
            Some(halves) => {
                Some(Cut { prefix: halves.prefix, head: Arc::new(halves.head), cpu: Cpu::new(options)? })
            }
            None => None,
        };
        let head = cut.as_ref().map_or(network, |cut| &cut.head);
        Clients::check_model(&head.model()).map_err(fail)?;
        Ok(Self { ordinal, loss, whole: Arc::new(network.clone()), cut })
    }

    /// A copy of the dataset, and the network that takes its rows. The GPU has yet to find room for `reserved` floats.
    pub fn upload(&mut self, gpu: &Gpu, dataset: &Dataset, reserved: usize) -> Result<(Arc<Network>, Data)> {
        let fail = Error::gpu(self.ordinal);
        let keeps_outputs = self.keeps_outputs(gpu, dataset.len(), reserved).map_err(fail)?;
        let Some(Cut { prefix, head, cpu }) = self.cut.as_mut().filter(|_| keeps_outputs) else {
            let data = Data::upload(gpu, &self.whole.model(), self.loss, &mut Rows::all(dataset));
            return Ok((self.whole.clone(), data.map_err(fail)?));
        };
        let mut outputs = PrefixOutputs::new(prefix, cpu, dataset, PIECE_FLOATS);
        match Data::upload(gpu, &head.model(), self.loss, &mut outputs) {
            Ok(data) => Ok((head.clone(), data)),
            Err(error) => Err(outputs.failure.unwrap_or_else(|| fail(error))),
        }
    }

    /// Whether the GPU gets the prefix's outputs for that many rows. It does, unless they crowd it and the whole
    /// network can do with less.
    fn keeps_outputs(&self, gpu: &Gpu, rows: usize, reserved: usize) -> fedkern_cuda::Result<bool> {
        let Some(cut) = &self.cut else { return Ok(false) };
        let whole = self.whole.model();
        let width = cut.head.model().input_shape().len();
        if width <= whole.input_shape().len() || Clients::check_model(&whole).is_err() {
            return Ok(true);
        }
        // They may take half of the memory. The rest is for the other datasets and for a wave of clients.
        let free_floats = gpu.free_bytes()? / size_of::<f32>();
        Ok(rows.saturating_mul(width) <= free_floats.saturating_sub(reserved) / 2)
    }
}

/// A dataset's rows as the head takes them. They are computed a piece at a time, so read them in ascending order.
struct PrefixOutputs<'a> {
    prefix: &'a Network,
    cpu: &'a mut Cpu,
    dataset: &'a Dataset,
    /// The outputs for one row.
    width: usize,
    rows_at_once: usize,
    /// The rows of the piece at hand, as a range and as a list, and their outputs.
    piece: Range<usize>,
    places: Vec<u32>,
    outputs: Vec<f32>,
    /// Why a piece could not be computed, which [`Samples::read`] has no way to say.
    failure: Option<Error>,
}

impl<'a> PrefixOutputs<'a> {
    fn new(prefix: &'a Network, cpu: &'a mut Cpu, dataset: &'a Dataset, piece_floats: usize) -> Self {
        let width = prefix.model().output_shape().len();
        let rows_at_once = (piece_floats / width).max(cpu.threads());
        Self {
            prefix,
            cpu,
            dataset,
            width,
            rows_at_once,
            piece: 0..0,
            places: Vec::new(),
            outputs: Vec::new(),
            failure: None,
        }
    }

    /// Computes the piece that starts at that row.
    fn compute_from(&mut self, first: usize) -> Result<()> {
        let expected = self.prefix.model().input_shape().len();
        let given = Rows::all(self.dataset).width();
        if expected != given {
            return Err(fedkern::Error::Length { what: "features of a sample", expected, given }.into());
        }
        let piece = first..self.dataset.len().min(first + self.rows_at_once);
        self.places = piece.clone().map(|row| row as u32).collect();
        self.outputs.resize(piece.len() * self.width, 0.0);
        let part_rows = piece.len().div_ceil(PARTS_PER_THREAD * self.cpu.threads()).max(1);
        let parts = self.places.chunks(part_rows).map(|places| Rows::new(self.dataset, places));
        let outputs = self.outputs.chunks_mut(part_rows * self.width);
        self.cpu.run_prefix(self.prefix, parts.zip(outputs).collect())?;
        self.piece = piece;
        Ok(())
    }
}

impl Samples for PrefixOutputs<'_> {
    fn len(&self) -> usize {
        self.dataset.len()
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> fedkern::Result<()> {
        if !self.piece.contains(&row)
            && let Err(failure) = self.compute_from(row)
        {
            self.failure = Some(failure);
            return Err(fedkern::Error::Sample { row, code: 0 });
        }
        let mut piece = Rows::new(self.dataset, &self.places).with_features(&self.outputs);
        piece.read(row - self.piece.start, features, target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::{Experiment, Setup};

    #[test]
    fn pieces_hold_what_the_prefix_gives_for_each_row() {
        let layers = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 5, frozen = true }, \
                      { type = 'linear', out = 10 }]";
        let setup = Setup::new(Experiment::builtin(&[layers, "data.test_fraction=0.9"]).unwrap()).unwrap();
        let dataset = &setup.data().train;
        let prefix = setup.network().cut_after_prefix().unwrap().prefix;
        let mut cpu = Cpu::new(&Options { threads: 3.try_into().unwrap(), ..Options::default() }).unwrap();
        let mut pieces = PrefixOutputs::new(&prefix, &mut cpu, dataset, 5 * 50);
        assert!(pieces.len() > 100);

        for row in 0..pieces.len() {
            let mut image = [0.0; 64];
            let mut label = [0.0];
            Rows::all(dataset).read(row, &mut image, &mut label).unwrap();
            let expected = prefix.predict(&ndarray::arr2(&[image])).unwrap();
            let mut outputs = [0.0; 5];
            let mut target = [0.0];
            pieces.read(row, &mut outputs, &mut target).unwrap();
            assert_eq!((&outputs[..], target), (expected.as_slice().unwrap(), label));
            assert!(pieces.outputs.len() <= 5 * 50);
        }
    }
}
