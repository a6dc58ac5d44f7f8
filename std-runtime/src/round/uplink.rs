//! All that happens to an update between a client's last step and the algorithm.
//!
//! ```text
//! client: forge, or clip and add noise → add the residual → pack        server: decode → clip
//! ```

use fedkern::backend::{MIN_CLIP, Packing, RuleKind, Sparsifier, clip_update, hide_update};
use fedkern::{ClientRule, Purpose, Quantizer, Training, Turn};

use super::algorithm::{Algorithm, Broadcast, Traffic};
use super::attack::{Attack, Attackers};
use super::privacy::{Draws, Mechanism, NoisePlace, Privacy};
use crate::base::{Error, Result};
use crate::data::Dataset;
use crate::data::partition::Clients;

/// What was asked of an [`Uplink`].
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct UplinkSettings {
    pub quantizer: Option<Quantizer>,
    /// The share of the changes to send.
    pub top: Option<f64>,
    /// The server's bound on an update's norm.
    pub clip: Option<f32>,
    /// With the rounds that its `epsilon` is for.
    pub privacy: Option<(Privacy, u32)>,
    pub attack: Option<Attack>,
    /// How many classes the data names, if it does.
    pub classes: usize,
}

/// The run that those settings are for.
pub(crate) struct Population<'a> {
    pub algorithm: &'a dyn Algorithm,
    pub training: Training,
    pub shared_len: usize,
    pub personal_len: usize,
    pub data: &'a Dataset,
    pub clients: &'a Clients,
    pub per_round: usize,
    pub seed: u64,
    /// Whether a round goes to whoever comes, and not to a drawn cohort.
    pub first_come: bool,
}

impl Population<'_> {
    pub(super) fn has_uploads(&self) -> bool {
        self.algorithm.as_gossip().is_none() && self.algorithm.traffic(self.shared_len).up > 0
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Uplink {
    pub settings: UplinkSettings,
    pub packing: Packing,
    pub privacy: Option<Mechanism>,
    pub attackers: Option<Attackers>,
    /// The bound that the server holds each update to.
    pub bound: Option<f32>,
}

/// A thread's room for a sparse upload.
#[derive(Default)]
pub(super) struct SparseRoom {
    /// The client's next residual, once its update has been [carried](Uplink::carry).
    pub residual: Vec<f32>,
    keys: Vec<u32>,
}

impl UplinkSettings {
    /// Refuses a value that is missing or out of range, with its key and the reason.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if let Some(top) = self.top.filter(|top| !(*top > 0.0 && *top <= 1.0)) {
            return Err(("upload.top", format!("must be a share above 0 and at most 1, not {top:?}")));
        }
        if let Some(clip) = self.clip.filter(|clip| !(clip.is_finite() && *clip >= MIN_CLIP)) {
            return Err(("server.clip", format!("must be finite and at least {MIN_CLIP:e}, not {clip:?}")));
        }
        self.privacy.map_or(Ok(()), |(privacy, _)| privacy.check())?;
        self.attack.map_or(Ok(()), |attack| attack.check())
    }

    /// [`Uplink::complete`] for a model with that many shared parameters, where the run's data is not at hand.
    pub fn complete(&self, mut rule: ClientRule, shared_len: usize) -> Result<ClientRule> {
        if let Some((privacy, rounds)) = self.privacy {
            rule = rule.private(privacy.clip.unwrap_or_default(), privacy.device_noise(rounds)?);
        }
        Ok(packed(rule, self.packing(shared_len)?))
    }

    /// A share is rounded to the nearest change, but at least one is sent.
    fn packing(&self, shared_len: usize) -> Result<Packing> {
        let Some(share) = self.top else {
            return Ok(self.quantizer.map_or(Packing::Plain, Packing::Quantized));
        };
        let count = (share * shared_len as f64).round() as usize;
        Ok(Packing::Sparse(Sparsifier::new(count.max(1), self.quantizer)?))
    }
}

impl Uplink {
    /// Refuses settings that do not fit the run.
    pub fn new(settings: UplinkSettings, population: &Population) -> Result<Self> {
        settings.check().map_err(|(key, reason)| Error::setting(key, reason))?;
        let privacy = settings.privacy.map(|(privacy, rounds)| Mechanism::new(&privacy, rounds, population));
        let privacy = privacy.transpose()?;
        let attackers = settings.attack.map(|attack| Attackers::new(&attack, settings.classes, population));
        if settings.top.is_some() {
            check_may_be_sparse(population)?;
        }
        let packing = settings.packing(population.shared_len)?;
        if settings.clip.is_some() {
            check_has_uploads("server.clip", population)?;
        }
        let central = privacy.as_ref().filter(|privacy| privacy.place == NoisePlace::Server);
        let bound = settings.clip.into_iter().chain(central.map(|privacy| privacy.clip)).reduce(f32::min);
        Ok(Self { settings, packing, privacy, attackers: attackers.transpose()?, bound })
    }

    /// The key of the first setting that changes an update on its way, if any does.
    pub fn first_key(&self) -> Option<&'static str> {
        let UplinkSettings { quantizer, top, clip, privacy, attack, .. } = &self.settings;
        let keys = [
            ("privacy", privacy.is_some()),
            ("attack", attack.is_some()),
            ("upload.top", top.is_some()),
            ("upload.levels", quantizer.is_some()),
            ("server.clip", clip.is_some()),
        ];
        keys.into_iter().find(|&(_, is_set)| is_set).map(|(key, _)| key)
    }

    /// The floats that a client keeps of what it has not sent.
    pub fn residual_len(&self, shared_len: usize) -> usize {
        if matches!(self.packing, Packing::Sparse(_)) { shared_len } else { 0 }
    }

    /// What a fleet's devices do under that algorithm, if they can do its clients' part at all.
    pub fn device_rule(&self, algorithm: &dyn Algorithm, shared_len: usize) -> Option<ClientRule> {
        let has_state = algorithm.client_state_len(shared_len) > 0;
        let rule = match (algorithm.client_rule(), algorithm.correction_scale()) {
            (_, Some(alpha)) if self.sends_state(algorithm) => ClientRule::of(RuleKind::Sent(alpha)),
            (Some(rule), _) if rule.kind() != RuleKind::Scaffold => rule,
            // The coordinator keeps the state, and sends the whole correction.
            (_, Some(0.0)) => ClientRule::of(RuleKind::Sent(0.0)),
            (_, None) if !has_state => ClientRule::FEDAVG,
            _ => return None,
        };
        Some(self.complete(rule))
    }

    /// The bytes that one client receives and sends in a round.
    pub fn traffic(&self, algorithm: &dyn Algorithm, shared_len: usize) -> Traffic {
        let mut traffic = algorithm.traffic(shared_len).packed(self.packing, shared_len);
        if self.sends_state(algorithm) {
            traffic.down += Traffic::of_model(shared_len).down;
        }
        traffic
    }

    /// A device cannot know that it was clipped, and so cannot work out FedDyn's gₖ. It fetches that in every round.
    fn sends_state(&self, algorithm: &dyn Algorithm) -> bool {
        let is_feddyn =
            algorithm.client_rule().is_some_and(|rule| matches!(rule.kind(), RuleKind::FedDyn(_)));
        is_feddyn && self.bound.is_some()
    }

    /// An algorithm's `rule`, with an honest client's part of this.
    pub fn complete(&self, mut rule: ClientRule) -> ClientRule {
        if let Some(privacy) = &self.privacy {
            rule = rule.private(privacy.clip, privacy.device_noise);
        }
        packed(rule, self.packing)
    }

    /// Turns a simulated client's trained `weights` into those that the algorithm gets, without the bytes between.
    /// All vectors are in canonical order.
    pub(super) fn carry(
        &self,
        server: &Broadcast,
        turn: Turn,
        weights: &mut [f32],
        residual: &[f32],
        room: &mut SparseRoom,
    ) -> Result<()> {
        let Broadcast { simd, model, .. } = *server;
        let is_forged =
            self.attackers.as_ref().map_or(Ok(false), |all| all.forge(simd, turn, model, weights))?;
        if let Some(privacy) = self.privacy.as_ref().filter(|_| !is_forged) {
            let mut draws = Draws::Seeded(turn.stream(Purpose::Noise));
            hide_update(simd, privacy.clip, privacy.device_noise, model, weights, &mut |words| {
                draws.fill(words)
            })?;
        }
        residual.clone_into(&mut room.residual);
        match self.packing {
            Packing::Plain => {}
            Packing::Quantized(quantizer) => quantizer.round_trip(simd, turn, model, weights)?,
            Packing::Sparse(sparsifier) => {
                room.keys.resize(model.len(), 0);
                sparsifier.round_trip(model, weights, &mut room.residual, &mut room.keys)?;
            }
        }
        self.receive(server, weights)
    }

    /// The server's part, for the `weights` that it has decoded.
    pub fn receive(&self, server: &Broadcast, weights: &mut [f32]) -> Result<()> {
        Ok(self.bound.map_or(Ok(()), |bound| clip_update(server.simd, bound, server.model, weights))?)
    }
}

fn packed(rule: ClientRule, packing: Packing) -> ClientRule {
    match packing {
        Packing::Plain => rule,
        Packing::Quantized(quantizer) => rule.quantized(quantizer.levels(), quantizer.bucket()),
        Packing::Sparse(sparsifier) => rule.sparse(sparsifier.count()).quantized(sparsifier.levels(), 0),
    }
}

fn check_may_be_sparse(population: &Population) -> Result<()> {
    check_has_uploads("upload.top", population)?;
    if population.algorithm.client_rule() == Some(ClientRule::SCAFFOLD) {
        let reason =
            "scaffold would diverge, as its controls take a change that is kept back for a gradient of 0";
        return Err(Error::setting("upload.top", reason));
    }
    Ok(())
}

fn check_has_uploads(key: &'static str, population: &Population) -> Result<()> {
    if population.has_uploads() || population.shared_len == 0 {
        return Ok(());
    }
    Err(Error::setting(key, format!("{} has no server to upload to", population.algorithm.name())))
}
