//! The mean and deviation that features and targets are scaled by.

use super::{DataError, Dataset, Demands, Features, Normalize, Result, Source, Task};

/// What the kernel scales features by: `(x − mean) / std`.
///
/// Both lists are as long as each other: empty for no scaling, one value for all features, or one
/// for each of a sample's columns or channels. Those lie along its first axis, unless the model
/// [takes its channels last](fedkern::Model::has_channels_last).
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

    /// Brings rows of scaled targets or outputs back into the original units. An empty scaling changes nothing.
    pub(crate) fn undo(&self, rows: &mut [f32]) {
        for (value, (mean, std)) in rows.iter_mut().zip(self.factors()) {
            *value = value.mul_add(std, mean);
        }
    }

    /// The mean and the deviation of each target, row after row.
    pub(super) fn factors(&self) -> impl Iterator<Item = (f32, f32)> {
        self.mean.iter().copied().zip(self.std.iter().copied()).cycle()
    }

    /// What the targets are to be scaled by, if anything.
    pub(super) fn of_targets(
        source: &Source,
        demands: &Demands,
        task: Task,
        train: &Dataset,
    ) -> Result<Option<Self>> {
        let refusal = |problem: &str| Err(DataError::setting("data.normalize_targets", problem));
        let is_regression = train.is_regression(task);
        if source.normalize_targets && !is_regression {
            let targets = match (train.classes(), train.is_own_target()) {
                (Some(_), _) => "classes",
                (None, true) => "the samples themselves",
                (None, false) => "probabilities",
            };
            return refusal(&format!(
                "is for a regression under mse, but the targets are {targets}; remove it"
            ));
        }
        match &demands.target_scaling {
            None => Ok(source.normalize_targets.then(|| Self::measure_targets(train))),
            Some(settled) if settled.mean.is_empty() => Ok(None),
            Some(settled) if is_regression && settled.mean.len() == train.target_width() => {
                Ok(Some(settled.clone()))
            }
            Some(_) => {
                refusal("was set when the model was trained, so it needs mse and a value for each output")
            }
        }
    }

    pub(super) fn measure_targets(train: &Dataset) -> Self {
        let width = train.target_width();
        let rows = Rows { len: train.len(), width, read: &|row, out| train.target(row, out) };
        Self::measure(&rows, Channels::of(&[width], false))
    }

    pub(super) fn of(source: &Source, demands: &Demands, train: &Features) -> Result<Self> {
        if let Some(scaling) = &demands.scaling {
            return Ok(scaling.clone());
        }
        let channels = Channels::of(train.shape(), demands.has_channels_last);
        let rows =
            Rows { len: train.len(), width: train.width(), read: &|row, out| train.features(row, out) };
        match source.normalize {
            Normalize::None => Ok(Self::default()),
            Normalize::Standard if source.mean.is_empty() => Ok(Self::measure(&rows, channels)),
            Normalize::Standard => Self::given(source, channels.count),
        }
    }

    /// Whether a source's `mean` and `std` scale each channel as this does.
    pub(crate) fn is_given_by(&self, source: &Source) -> bool {
        let agree = |ours: &[f32], given: &[f64]| {
            let given = given.iter().map(|&value| value as f32);
            match ours {
                [] => false,
                _ if ours.len() == given.len() => given.eq(ours.iter().copied()),
                &[only] => given.into_iter().all(|value| value == only),
                _ => given.len() == 1 && given.cycle().take(ours.len()).eq(ours.iter().copied()),
            }
        };
        agree(&self.mean, &source.mean) && agree(&self.std, &source.std)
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
    fn measure(train: &Rows, channels: Channels) -> Self {
        let mean = channel_means(train, channels, &vec![0.0; channels.count], |offset| offset);
        let variance = channel_means(train, channels, &mean, |offset| offset * offset);
        let deviation =
            |variance| Some(libm::sqrt(variance) as f32).filter(|std| std.is_normal()).unwrap_or(1.0);
        Self {
            mean: mean.into_iter().map(|mean| mean as f32).collect(),
            std: variance.into_iter().map(deviation).collect(),
        }
    }
}

/// The features or the targets of the training rows.
struct Rows<'a> {
    len: usize,
    width: usize,
    read: &'a dyn Fn(usize, &mut [f32]),
}

/// Where a sample's channels lie.
#[derive(Clone, Copy)]
struct Channels {
    count: usize,
    /// The neighbouring elements that belong to one.
    run: usize,
}

impl Channels {
    fn of(shape: &[usize], are_last: bool) -> Self {
        let axis = if are_last { shape.len() - 1 } else { 0 };
        Self { count: shape[axis], run: shape[axis + 1..].iter().product() }
    }

    fn of_element(self, element: usize) -> usize {
        element / self.run % self.count
    }
}

/// Each channel's mean of `term(x − centre)`.
fn channel_means(train: &Rows, channels: Channels, centres: &[f64], term: impl Fn(f64) -> f64) -> Vec<f64> {
    let centres = Vec::from_iter((0..train.width).map(|element| centres[channels.of_element(element)]));
    // A sum for each element runs on SIMD, and still adds in one order on every machine.
    let mut sums = vec![0.0; train.width];
    let mut sample = vec![0.0; train.width];
    for row in 0..train.len {
        (train.read)(row, &mut sample);
        for ((sum, &value), centre) in sums.iter_mut().zip(&sample).zip(&centres) {
            *sum += term(f64::from(value) - centre);
        }
    }
    let mut totals = vec![0.0; channels.count];
    for (element, sum) in sums.into_iter().enumerate() {
        totals[channels.of_element(element)] += sum;
    }
    let count = train.len as f64 * (train.width / channels.count) as f64;
    totals.into_iter().map(|total| total / count).collect()
}
