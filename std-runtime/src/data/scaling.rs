//! The mean and deviation that features are scaled by.

use super::{DataError, Features, Normalize, Result, Source};

/// What the kernel scales features by: `(x − mean) / std`.
///
/// Both lists are as long as each other: empty for no scaling, one value for all features, or one
/// for each entry of a sample's first axis (its columns, or its channels).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scaling {
    /// What is subtracted.
    pub mean: Vec<f32>,
    /// What is divided by; above 0.
    pub std: Vec<f32>,
}

impl Scaling {
    /// A scaling of your own. [`Network::with_scaling`](crate::Network::with_scaling) checks that it fits.
    pub fn new(mean: impl Into<Vec<f32>>, std: impl Into<Vec<f32>>) -> Self {
        Self { mean: mean.into(), std: std.into() }
    }

    pub(super) fn of(source: &Source, train: &Features) -> Result<Self> {
        match source.normalize {
            Normalize::None => Ok(Self::default()),
            Normalize::Standard if source.mean.is_empty() => Ok(Self::measure(train)),
            Normalize::Standard => Self::given(source, train.shape()[0]),
        }
    }

    fn given(source: &Source, channels: usize) -> Result<Self> {
        let longer = source.mean.len().max(source.std.len());
        let narrow = |key, values: &[f64]| match values.len() {
            1 => Ok(vec![values[0] as f32; longer.min(channels)]),
            len if len == channels => Ok(values.iter().map(|&value| value as f32).collect()),
            len => Err(DataError::setting(
                key,
                format!("has {len} values; give one, or one for each of the {channels} columns or channels"),
            )),
        };
        Ok(Self { mean: narrow("data.mean", &source.mean)?, std: narrow("data.std", &source.std)? })
    }

    /// Takes two passes, so that a small spread around a large mean does not cancel away.
    fn measure(train: &Features) -> Self {
        let channels = train.shape()[0];
        let mean = channel_means(train, &vec![0.0; channels], |offset| offset);
        let variance = channel_means(train, &mean, |offset| offset * offset);
        let deviation =
            |variance| Some(libm::sqrt(variance) as f32).filter(|std| std.is_normal()).unwrap_or(1.0);
        Self {
            mean: mean.into_iter().map(|mean| mean as f32).collect(),
            std: variance.into_iter().map(deviation).collect(),
        }
    }
}

/// Each channel's mean of `term(x − centre)`.
fn channel_means(train: &Features, centres: &[f64], term: impl Fn(f64) -> f64) -> Vec<f64> {
    let per_channel = train.width() / centres.len();
    let centres: Vec<f64> =
        centres.iter().flat_map(|&centre| std::iter::repeat_n(centre, per_channel)).collect();
    // A sum for each element runs on SIMD, and still adds in one order on every machine.
    let mut sums = vec![0.0; train.width()];
    let mut sample = vec![0.0; train.width()];
    for row in 0..train.len() {
        train.features(row, &mut sample);
        for ((sum, &value), centre) in sums.iter_mut().zip(&sample).zip(&centres) {
            *sum += term(f64::from(value) - centre);
        }
    }
    let count = train.len() as f64 * per_channel as f64;
    sums.chunks(per_channel).map(|channel| channel.iter().sum::<f64>() / count).collect()
}
