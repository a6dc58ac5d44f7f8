//! What a setup knows of personal models: personal layers, `local`, and `[personalize]`.

use super::Setup;
use crate::base::{Error, Result};
use crate::data::Dataset;
use crate::data::partition::{Clients, Partition};
use crate::experiment::{AlgorithmName, Experiment, Keep, LayerSpec, PersonalizeSection, RateSchedule};
use crate::model::learner::{Assessment, Rows};
use crate::model::{FineTuning, Network, surgery};
use crate::round::Simulation;

impl Experiment {
    /// How its clients fine-tune that network after the last round, if they do.
    pub(crate) fn fine_tuning(&self, network: &Network) -> Result<Option<FineTuning>> {
        let Some(section) = self.personalize.as_ref().filter(|section| section.epochs > 0) else {
            return Ok(None);
        };
        let mut layers = network.layers().to_vec();
        if let Some(count) = section.train_last {
            surgery::freeze_all_but_last_trained(&mut layers, count)
                .map_err(|reason| Error::setting("personalize.train_last", reason))?;
        }
        FineTuning::new(network, &layers, self.for_fine_tuning(section).training()?).map(Some)
    }

    /// The experiment whose `[local]` a client fine-tunes with: at a fixed rate, from a fresh optimiser and with no
    /// correction.
    pub(crate) fn for_fine_tuning(&self, section: &PersonalizeSection) -> Self {
        let mut alone = self.clone();
        alone.algorithm.name = AlgorithmName::Local;
        let local = &mut alone.local;
        local.lr = section.lr.unwrap_or(local.lr);
        local.lr_decay = 1.0;
        local.schedule = RateSchedule::Constant;
        local.keep_state = false;
        local.epochs = Some(section.epochs);
        local.steps = None;
        alone
    }
}

impl Setup {
    /// The trained parameters of a client's final model: its [own](Simulation::client_weights), fine-tuned if the
    /// experiment has `[personalize]`. They lie as the [network](Self::network)'s do.
    ///
    /// ```
    /// use fedkern_runtime::{Setup, experiment::Experiment};
    ///
    /// let setup = Setup::new(Experiment::builtin(&["personalize.epochs=2"])?)?;
    /// let mut simulation = setup.simulation()?.build()?;
    /// simulation.step()?;
    /// let weights = setup.personalized_weights(&mut simulation, 3)?;
    /// assert_ne!(weights, simulation.weights());
    /// let file = setup.saved_model(&weights)?.to_bytes()?;
    /// # Ok::<(), fedkern_runtime::Error>(())
    /// ```
    pub fn personalized_weights(&self, simulation: &mut Simulation, client: u32) -> Result<Vec<f32>> {
        Error::check_shape("the weights", &[self.network.weights().len()], &[simulation.weights().len()])?;
        match &self.fine_tuning {
            Some(tuning) => simulation.fine_tuned_weights(client, tuning),
            None => simulation.client_weights(client),
        }
    }

    /// How each client's final model does on its own held-out rows, where θ is that of `weights`. There are none unless
    /// each client has such rows, and the simulation knows their models.
    pub(crate) fn personal_assessments(
        &self,
        simulation: &mut Simulation,
        weights: &[f32],
    ) -> Result<Option<Vec<Assessment>>> {
        let Some((test, shares)) = self.own_test_rows().filter(|_| simulation.has_own_models()) else {
            return Ok(None);
        };
        simulation.assess_own_models(weights, self.fine_tuning.as_ref(), test, shares).map(Some)
    }

    /// In place of central's one client: how `weights` do on the held-out rows of each client that it pools.
    pub(crate) fn pooled_assessments(
        &self,
        simulation: &mut Simulation,
        weights: &[f32],
    ) -> Result<Option<Vec<Assessment>>> {
        let Some((test, _)) = self.own_test_rows().filter(|_| self.pools_named_clients()) else {
            return Ok(None);
        };
        let people = Partition::ByColumn.assign(test, 0, 0)?;
        let sets = Vec::from_iter(people.holders().map(|person| Rows::new(test, people.rows(person))));
        simulation.assess_each(weights, &sets).map(Some)
    }

    /// Whether central training has pooled the clients that the test set names. Each then has the saved model.
    fn pools_named_clients(&self) -> bool {
        let names_clients = self.data.test.as_ref().is_some_and(|test| test.owners().is_some());
        self.experiment.algorithm.name == AlgorithmName::Central && names_clients
    }

    /// The test set and each client's share of it, if clients have test rows of their own.
    pub(crate) fn own_test_rows(&self) -> Option<(&Dataset, &Clients)> {
        Some((self.data.test.as_ref()?, self.data.test_of_clients.as_ref()?))
    }

    /// How its clients fine-tune the final model, if they do.
    pub(crate) fn fine_tuning(&self) -> Option<&FineTuning> {
        self.fine_tuning.as_ref()
    }

    /// How many of the trained parameters are federated.
    pub(crate) fn shared_len(&self) -> usize {
        let model = self.network.model();
        self.algorithm.shared_len(model.trained_len(), model.personal_len())
    }

    /// Whether some trained parameters stay with the clients.
    pub(crate) fn has_personal_weights(&self) -> bool {
        self.shared_len() < self.network.weights().len()
    }

    /// Refuses to keep a round of which the clients' part would be gone.
    pub(super) fn check_keep(&self) -> Result<()> {
        let scores_nodes = self.algorithm.as_gossip().is_some() && self.own_test_rows().is_some();
        let cause = match self.experiment.keep {
            Keep::Best if self.is_local() => "under `local`",
            Keep::Best if self.has_personal_weights() => "with a `personal` layer",
            Keep::Best if scores_nodes => "under `gossip` with `hold_out = \"each_client\"`",
            _ => return Ok(()),
        };
        let reason = format!(
            "cannot be \"best\" {cause}, since clients keep only their latest weights; `patience` alone still stops early"
        );
        Err(Error::setting("keep", reason))
    }

    /// The notes on marks without effect, and on scores that are not those of the clients' own models.
    pub(super) fn personal_notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(marks(self.network.layers(), "", false).iter().filter_map(Mark::note));
        if self.network.model().personal_len() > 0 && !self.has_personal_weights() {
            notes.push("`personal` has no effect: central has one client".into());
        }
        if self.shared_len() == 0 && !self.is_local() {
            notes.push(
                "every layer that trains is `personal`, so nothing is federated, as under local".into(),
            );
        }
        if self.fine_tuning.is_some() && self.pools_named_clients() {
            notes.push(
                "`[personalize]` changes no score of the summary: central has one client, with everybody's rows".into(),
            );
        }
        if self.experiment.patience.is_some() && self.has_personal_weights() {
            notes.push(
                "`patience` watches the clients' mean model, which may stop improving before their own do"
                    .into(),
            );
        }
        // A coordinator without rows has no client's rows to hold out.
        if self.own_test_rows().is_some() || self.data.train.len() == 0 {
            return notes;
        }
        let advice =
            "hold out test rows by `data.hold_out = \"each_client\"` to score each client's own model";
        if self.is_local() {
            notes.push(format!(
                "under local, the test score is that of the clients' mean model, which no client has; {advice}"
            ));
        } else if self.has_personal_weights() {
            notes.push(format!("the test score is not that of any client's own `personal` layers; {advice}"));
        }
        if self.fine_tuning.is_some() {
            notes.push(format!("`[personalize]` changes no score and no saved model of this run; {advice}"));
        }
        notes
    }

    fn is_local(&self) -> bool {
        self.experiment.algorithm.name == AlgorithmName::Local
    }
}

/// Refuses a layer that an experiment calls both frozen and personal.
pub(super) fn check_marks(layers: &[LayerSpec]) -> Result<()> {
    let Some(mark) = marks(layers, "", false).into_iter().find(|mark| mark.is_frozen) else { return Ok(()) };
    let reason = format!(
        "layer {} is both `frozen` and `personal`, but a client has nothing of its own in a layer that never trains; \
         remove one of the two",
        mark.name
    );
    Err(Error::setting("model.layers", reason))
}

/// A layer that is marked as personal.
struct Mark<'a> {
    name: String,
    layer: &'a LayerSpec,
    /// Whether it is frozen, or lies in a branch of a layer that is.
    is_frozen: bool,
}

impl Mark<'_> {
    /// The note on it, if nothing in it trains.
    fn note(&self) -> Option<String> {
        let why = if !self.layer.has_parameters() && !self.layer.is_fork() {
            "it has no weights"
        } else if self.is_frozen {
            "`model.train_last` freezes it"
        } else if !self.layer.trains() {
            "nothing in its branches trains"
        } else {
            return None;
        };
        Some(format!("`personal` has no effect on layer {}: {why}", self.name))
    }
}

/// The marked ones among layers whose names start with `prefix`, and among their branches.
fn marks<'a>(layers: &'a [LayerSpec], prefix: &str, is_in_frozen: bool) -> Vec<Mark<'a>> {
    let mut found = Vec::new();
    for (position, layer) in layers.iter().enumerate() {
        let name = layer.full_name(prefix, position);
        let is_frozen = is_in_frozen || layer.frozen;
        if layer.personal {
            found.push(Mark { name: name.escape_debug().to_string(), layer, is_frozen });
        }
        for (index, branch) in layer.branches().iter().enumerate() {
            found.extend(marks(branch, &format!("{name}.{index}."), is_frozen));
        }
    }
    found
}
