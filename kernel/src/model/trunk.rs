//! An int8 trunk as a model's first stage, and the way that samples take into a batch.
//!
//! A trunk runs on one sample at a time, as each is read. So a batch holds only features, and the trunk works in
//! the memory behind them, which the layers do not need until the batch is whole.

use super::{Mode, Model};
use crate::error::{Error, Result, check};
use crate::math::in_standard_mode;
use crate::math::matrix::MatrixMut;
use crate::tensor::View;
use crate::{Simd, Trunk};

impl<'a> Model<'a> {
    /// Puts a trunk in front of the layers, after the scaling. The layers' one input is then the trunk's features.
    pub const fn with_trunk(self, trunk: Trunk<'a>) -> Self {
        self.behind(Some(trunk))
    }

    /// What [`with_trunk`](Self::with_trunk) set.
    #[inline(always)]
    pub const fn trunk(&self) -> Option<Trunk<'a>> {
        #[cfg(feature = "int8")]
        return self.trunk;
        #[cfg(not(feature = "int8"))]
        None
    }

    /// The layers after the trunk, as a model whose samples are [`features`](Self::features). It predicts and
    /// trains to the same bits, and has the same digest. A model without a trunk is its own head.
    ///
    /// Its fingerprint is another, so give a store or a fleet that of the whole model.
    pub const fn head(&self) -> Self {
        match self.trunk() {
            Some(_) => self.behind(None).with_scaling(&[], &[]),
            None => *self,
        }
    }

    /// Scales one sample and writes the trunk's features for it, which a device can store in its place.
    ///
    /// A `scratch` of [`predict_len(1)`](Self::predict_len) is enough.
    pub fn features(
        &self,
        simd: Simd,
        sample: &[f32],
        features: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<()> {
        self.check()?;
        let trunk = self.trunk().ok_or(Error::Order { rule: "only a model with a trunk has features" })?;
        Error::check_length("elements of the sample", trunk.input_shape().len(), sample.len())?;
        trunk.input(scratch)?.copy_from_slice(sample);
        self.run_trunk(trunk, simd, scratch, features)
    }

    /// Without the feature no trunk can be made, and a model has no room for one.
    #[cfg_attr(not(feature = "int8"), expect(unused_variables))]
    pub(super) const fn behind(self, trunk: Option<Trunk<'a>>) -> Self {
        Self {
            #[cfg(feature = "int8")]
            trunk,
            ..self
        }
    }

    pub(super) const fn check_trunk(&self) -> Result<()> {
        let Some(trunk) = self.trunk() else { return Ok(()) };
        check!(Error::check_length("inputs of the layers after a trunk", 1, self.plan.totals.inputs));
        if self.input().flows {
            return Err(Error::Order { rule: "no gradient passes through an int8 trunk" });
        }
        Error::check_length("features from the trunk", self.input().len(), trunk.output_shape().len())
    }

    /// The workspace that reading a batch of `rows` takes: their features, and then the trunk's scratch.
    pub(super) const fn intake_len(&self, mode: Mode, rows: usize) -> usize {
        let Some(trunk) = self.trunk() else { return 0 };
        let features = self.input().value[mode as usize];
        (features.buffer + features.stride).saturating_mul(rows).saturating_add(trunk.scratch_len())
    }

    /// The unscaled sample lies at the start of `scratch`.
    #[inline(always)]
    fn run_trunk(&self, trunk: Trunk, simd: Simd, scratch: &mut [f32], features: &mut [f32]) -> Result<()> {
        self.scale_sample(simd, scratch);
        trunk.run(simd, scratch, features)
    }

    /// Not inlined, so that its locals are off the stack while the trunk runs.
    #[inline(never)]
    fn scale_sample(&self, simd: Simd, scratch: &mut [f32]) {
        let sample = MatrixMut::dense(scratch, 1, self.input_len());
        in_standard_mode(|| self.scale(simd, sample));
    }
}

/// Takes a batch's samples into a workspace, for a [`Pass`](super::Pass) in the same one.
pub(crate) struct Intake<'a> {
    model: &'a Model<'a>,
    simd: Simd,
    /// What the first layer reads, row by row.
    inputs: &'a mut [f32],
    spare: &'a mut [f32],
}

impl<'a> Intake<'a> {
    /// For [`Pass::new`](super::Pass::new).
    pub fn new(model: &'a Model<'a>, simd: Simd, mode: Mode, rows: usize, workspace: &'a mut [f32]) -> Self {
        let extent = model.input().value[mode as usize].extent(rows);
        let (inputs, spare) = workspace[extent.start..].split_at_mut(extent.len());
        Self { model, simd, inputs, spare }
    }

    /// For [`Pass::aligned`](super::Pass::aligned).
    #[inline(always)]
    pub fn aligned(
        model: &'a Model<'a>,
        simd: Simd,
        mode: Mode,
        rows: usize,
        workspace: &'a mut [f32],
    ) -> Self {
        let skipped = model.misalignment(simd, mode, rows, workspace);
        Self::new(model, simd, mode, rows, &mut workspace[skipped..])
    }

    /// Where the sample for that row of the batch goes, before [`Self::accept`].
    #[inline(always)]
    pub fn sample(&mut self, row: usize) -> &mut [f32] {
        match self.model.trunk() {
            Some(_) => &mut self.spare[..self.model.input_len()],
            None => row_of(self.model, self.inputs, row),
        }
    }

    /// Turns that sample into its features, if there is a trunk.
    #[inline(always)]
    pub fn accept(&mut self, row: usize) -> Result<()> {
        let Some(trunk) = self.model.trunk() else { return Ok(()) };
        self.model.run_trunk(trunk, self.simd, self.spare, row_of(self.model, self.inputs, row))
    }

    /// Takes all the batch's samples, which lie one after another.
    #[inline(always)]
    pub fn accept_all(mut self, samples: &[f32]) -> Result<()> {
        if self.model.trunk().is_none() {
            self.inputs.copy_from_slice(samples);
            return Ok(());
        }
        for (row, sample) in samples.chunks(self.model.input_len()).enumerate() {
            self.sample(row).copy_from_slice(sample);
            self.accept(row)?;
        }
        Ok(())
    }

    /// The same from views of that many rows, which [`Model::rows_of`] has accepted.
    pub fn accept_views(mut self, views: &[View], rows: usize) -> Result<()> {
        if let ([view], Some(_)) = (views, self.model.trunk()) {
            let mut values = view.iter();
            for row in 0..rows {
                self.sample(row).iter_mut().zip(&mut values).for_each(|(place, value)| *place = value);
                self.accept(row)?;
            }
            return Ok(());
        }
        let mut column = 0;
        for view in views {
            let width = view.shape().len() / rows;
            view.copy_to_rows(&mut self.inputs[column..], width, self.model.input().len());
            column += width;
        }
        Ok(())
    }
}

#[inline(always)]
fn row_of<'a>(model: &Model, inputs: &'a mut [f32], row: usize) -> &'a mut [f32] {
    let width = model.input().len();
    &mut inputs[row * width..][..width]
}
