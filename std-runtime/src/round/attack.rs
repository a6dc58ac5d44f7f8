//! Simulated clients that misbehave.

use fedkern::backend::add_noise;
use fedkern::{Loss, Purpose, Samples, Simd, Stream, Turn};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::privacy::Draws;
use super::uplink::Population;
use crate::base::{Error, Result};

/// `[attack]`: has a fixed share of the simulated clients misbehave in every round.
#[derive(Clone, Copy, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Attack {
    /// The share of the clients that hold rows, rounded to the nearest client. It is needed.
    pub share: Option<f64>,
    /// What they do.
    pub kind: AttackKind,
    /// How strongly, unless they flip labels.
    #[default(1.0)]
    pub scale: f32,
}

/// What an attacker does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttackKind {
    /// It trains, and sends `−scale·Δ`.
    #[default]
    SignFlip,
    /// It sends normal changes of deviation `scale`.
    Noise,
    /// It trains on `K − 1 − y` for each label y of K classes, and is otherwise honest.
    LabelFlip,
}

impl Attack {
    /// Refuses a value that is missing or out of range, with its key and the reason.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        let scale = self.scale;
        match self.share {
            None => Err(("attack.share", "is needed: it is the share of the clients that attack".into())),
            Some(share) if !(0.0..=1.0).contains(&share) => {
                Err(("attack.share", format!("must be from 0 to 1, not {share:?}")))
            }
            _ if self.kind != AttackKind::LabelFlip && !(scale.is_finite() && scale >= 0.0) => {
                Err(("attack.scale", format!("must be finite and at least 0, not {scale:?}")))
            }
            _ => Ok(()),
        }
    }
}

/// A run's [`Attack`], with its clients chosen.
#[derive(Clone, Debug)]
pub(crate) struct Attackers {
    /// In ascending order.
    pub clients: Vec<u32>,
    kind: AttackKind,
    scale: f32,
    classes: usize,
}

impl Attackers {
    /// A larger share has all the attackers of a smaller one. The data may name more `classes` than its rows show.
    pub fn new(attack: &Attack, classes: usize, population: &Population) -> Result<Self> {
        let Attack { share, kind, scale } = *attack;
        let classes = match kind {
            AttackKind::LabelFlip => classes.max(count_classes(population)?),
            _ if population.has_uploads() => classes,
            _ => {
                let name = population.algorithm.name();
                let reason =
                    format!("forges an upload, but {name} has no server to upload to; use label_flip");
                return Err(Error::setting("attack.kind", reason));
            }
        };
        let holders = Vec::from_iter(population.clients.holders().map(|client| client as u32));
        let count = (share.unwrap_or_default() * holders.len() as f64).round() as usize;
        let order = Stream::new(population.seed, Purpose::Attack, 0, 0).permutation(holders.len() as u32, 0);
        let mut clients = Vec::from_iter(order.iter().take(count).map(|index| holders[index as usize]));
        clients.sort_unstable();
        Ok(Self { clients, kind, scale, classes })
    }

    pub fn has(&self, client: u32) -> bool {
        self.clients.binary_search(&client).is_ok()
    }

    /// The client's rows as it trains on them, if it changes them.
    pub fn poisoned<'a>(&self, client: u32, own: &'a mut dyn Samples) -> Option<FlippedLabels<'a>> {
        (self.kind == AttackKind::LabelFlip && self.has(client))
            .then_some(FlippedLabels { own, classes: self.classes })
    }

    /// Turns the trained `weights` into those that the client sends, and tells whether it forges them.
    pub fn forge(&self, simd: Simd, turn: Turn, model: &[f32], weights: &mut [f32]) -> Result<bool> {
        match self.kind {
            _ if !self.has(turn.client) => return Ok(false),
            AttackKind::LabelFlip => return Ok(false),
            AttackKind::SignFlip => {
                // Adding zero turns −0 into +0.
                weights
                    .iter_mut()
                    .zip(model)
                    .for_each(|(w, theta)| *w = theta - self.scale * (*w - theta) + 0.0);
            }
            AttackKind::Noise => {
                let mut draws = Draws::Seeded(turn.stream(Purpose::Attack));
                weights.copy_from_slice(model);
                add_noise(simd, self.scale, 1.0, model, weights, &mut |words| draws.fill(words))?;
            }
        }
        Ok(true)
    }
}

/// The classes that the training rows show.
fn count_classes(population: &Population) -> Result<usize> {
    let data = population.data;
    match data.classes() {
        Some(classes) => Ok(classes.iter().max().map_or(0, |&last| last as usize + 1).max(2)),
        None if population.training.loss() == Loss::BceWithLogits && data.target_width() == 1 => Ok(2),
        None => {
            Err(Error::setting("attack.kind", "label_flip needs labels that are classes, and these are not"))
        }
    }
}

/// A client's rows, with the classes in reverse.
pub(crate) struct FlippedLabels<'a> {
    own: &'a mut dyn Samples,
    classes: usize,
}

impl Samples for FlippedLabels<'_> {
    fn len(&self) -> usize {
        self.own.len()
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> fedkern::Result<()> {
        self.own.read(row, features, target)?;
        match target {
            [label] => *label = (self.classes - 1) as f32 - *label,
            one_hot => {
                let classes = self.classes.min(one_hot.len());
                one_hot[..classes].reverse();
            }
        }
        Ok(())
    }

    fn will_read(&self, row: usize) {
        self.own.will_read(row);
    }
}
