//! `builtin:synthetic`: the convex task of the FedDyn paper (Acar et al., ICLR 2021), with clients alike.

use std::f64::consts::TAU;

use fedkern::{Purpose, Stream};

use super::{Request, Want};
use crate::data::categories::Categories;
use crate::data::features::Stored;
use crate::data::samples::{Labels, Origin, Samples};
use crate::data::{Column, DataError, Features, Result};

const FEATURES: usize = 30;
const CLASSES: usize = 5;
const CLIENTS: usize = 20;
const ROWS_PER_CLIENT: usize = 200;
const ROWS: usize = CLIENTS * ROWS_PER_CLIENT;

/// Chosen for a teacher whose classes are of like size. Some teachers all but lose a class.
const SEED: u64 = 11;

/// The rows are the same in every run, as a file's would be.
pub(super) fn generate(name: &str, request: &Request) -> Result<Samples> {
    request.refuse_names(name)?;
    if !request.has_default_label() && request.labels == Want::Yes {
        return Err(DataError::setting("data.label", format!("cannot be chosen for {name}; remove it")));
    }
    let owners = match request.source.client.as_ref().filter(|_| request.client != Want::No) {
        None => None,
        Some(Column::Name(column)) if column == "client" => {
            Some(Categories::new((0..ROWS).map(|row| row / ROWS_PER_CLIENT), |client| client.to_string()))
        }
        Some(_) if request.client == Want::IfPresent => None,
        Some(other) => {
            let problem = format!("must be \"client\" for {name}, not {other}");
            return Err(DataError::setting("data.client", problem));
        }
    };

    let mut stream = Stream::new(SEED, Purpose::Synthetic, 0, 0);
    let teacher: [Scorer; CLASSES] = std::array::from_fn(|_| Scorer::draw(&mut stream));
    // Feature j, from 1, has the variance j^−1.2.
    let deviations: [f64; FEATURES] = std::array::from_fn(|index| libm::pow(index as f64 + 1.0, -0.6));
    let rows: Vec<[f32; FEATURES]> =
        (0..ROWS).map(|_| deviations.map(|deviation| (deviation * normal(&mut stream)) as f32)).collect();

    let label = |row: &[f32; FEATURES]| {
        let scores = teacher.each_ref().map(|scorer| scorer.score(row));
        (0..CLASSES).fold(0, |best, class| if scores[class] > scores[best] { class } else { best }) as f64
    };
    let labels = match request.labels {
        Want::Yes | Want::IfPresent => Labels::Numbers { values: rows.iter().map(label).collect(), width: 1 },
        Want::No => Labels::NONE,
    };
    let features = Features::new(Stored::F32(rows.into_flattened()), &[ROWS, FEATURES], name)?;
    Ok(Samples {
        features,
        labels,
        owners,
        origin: Origin { starts: request.starts(ROWS), ..Origin::of_arrays(name) },
    })
}

/// The teacher's linear score for one class.
struct Scorer {
    weights: [f64; FEATURES],
    bias: f64,
}

impl Scorer {
    fn draw(stream: &mut Stream) -> Self {
        Self { weights: std::array::from_fn(|_| normal(stream)), bias: normal(stream) }
    }

    fn score(&self, row: &[f32]) -> f64 {
        self.weights.iter().zip(row).fold(self.bias, |sum, (weight, &value)| sum + weight * f64::from(value))
    }
}

/// A standard normal number, by Box and Muller's transform.
fn normal(stream: &mut Stream) -> f64 {
    let radius = libm::sqrt(-2.0 * libm::log(1.0 - f64::from(stream.uniform())));
    radius * libm::cos(TAU * f64::from(stream.uniform()))
}
