//! The input's scaling, which lets samples stay in their own units.

use super::Model;
use crate::error::{Error, Result, check};
use crate::math::COMPACT;
use crate::math::matrix::MatrixMut;
use crate::{Shape, Simd};

#[derive(Clone, Copy, Debug)]
pub(super) struct Scaling<'a> {
    pub mean: &'a [f32],
    pub std: &'a [f32],
}

impl Model<'_> {
    pub(super) fn scale(&self, simd: Simd, x: MatrixMut) {
        self.scaling.apply(simd, x, self.has_channels_last(), true);
    }

    pub(super) fn scale_gradient(&self, simd: Simd, dx: MatrixMut) {
        self.scaling.apply(simd, dx, self.has_channels_last(), false);
    }
}

impl Scaling<'_> {
    pub const NONE: Self = Self { mean: &[], std: &[] };

    pub const fn check(&self, input: &Shape, channels_last: bool) -> Result<()> {
        check!(Error::check_length("values of std, one for each mean", self.mean.len(), self.std.len()));
        if self.mean.len() > 1 && self.mean.len() != input.len() {
            let channels = input.dim(if channels_last { input.rank().saturating_sub(1) } else { 0 });
            check!(Error::check_length("values of mean, one for each channel", channels, self.mean.len()));
        }
        let mut index = 0;
        while index < self.mean.len() {
            if !self.mean[index].is_finite() {
                return Err(Error::Setting { name: "mean", value: self.mean[index], rule: "finite" });
            }
            check!(Error::check_positive("std", self.std[index]));
            index += 1;
        }
        Ok(())
    }

    fn apply(&self, simd: Simd, mut values: MatrixMut, channels_last: bool, centred: bool) {
        let map = |value: f32, mean: f32, std: f32| (value - if centred { mean } else { 0.0 }) / std;
        let Some(run) = values.cols().checked_div(self.mean.len()) else { return };
        simd.vectorize(
            #[inline(always)]
            |_| {
                if !COMPACT && let ([mean], [std]) = (self.mean, self.std) {
                    return values.map(|value| map(value, *mean, *std));
                }
                for row in 0..values.rows() {
                    let pairs = self.mean.iter().zip(self.std);
                    if channels_last || !COMPACT && run == 1 {
                        for position in values.row_mut(row).chunks_mut(self.mean.len()) {
                            for (value, (&mean, &std)) in position.iter_mut().zip(pairs.clone()) {
                                *value = map(*value, mean, std);
                            }
                        }
                    } else {
                        for (channel, (&mean, &std)) in values.row_mut(row).chunks_mut(run).zip(pairs) {
                            channel.iter_mut().for_each(|value| *value = map(*value, mean, std));
                        }
                    }
                }
            },
        );
    }
}
