use fedkern::{ClientRule, OptimizerKind};

use super::{Algorithm, Broadcast, Conditions, Traffic, Update, Updates};
use crate::base::{Error, Result};

/// Stochastic controlled averaging. The server's state is c, and a client's is cₖ.
///
/// Its arithmetic is [`fedkern::Scaffold`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scaffold;

impl Algorithm for Scaffold {
    fn name(&self) -> &str {
        "scaffold"
    }

    fn check(&self, run: &Conditions) -> Result<()> {
        let optimizer = run.training.optimizer_in(1).settings();
        let refuse = |key, what: String| {
            let reason = format!("scaffold's controls hold only for plain sgd, and diverge under {what}");
            Err(Error::setting(key, reason))
        };
        if optimizer.kind != OptimizerKind::Sgd {
            return refuse("local.optimizer", format!("{:?}", optimizer.kind).to_lowercase());
        }
        if optimizer.momentum != 0.0 {
            return refuse("local.momentum", format!("a momentum of {}", optimizer.momentum));
        }
        match run.coarse_quantizer() {
            Some(reason) => Err(Error::setting("upload.levels", format!("scaffold would diverge: {reason}"))),
            None => Ok(()),
        }
    }

    fn server_state_len(&self, parameters: usize) -> usize {
        parameters
    }

    fn client_rule(&self) -> Option<ClientRule> {
        Some(ClientRule::SCAFFOLD)
    }

    fn check_only_sums(&self) -> Result<(), String> {
        Ok(())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        let rule = fedkern::Scaffold::new(update.steps, server.lr)?;
        Ok(rule.add_update(server.model, update.weights, server.state, updates.sums()?)?)
    }

    fn server_step(
        &self,
        model: &mut [f32],
        c: &mut [f32],
        updates: &mut Updates,
        clients: usize,
    ) -> Result<()> {
        Ok(fedkern::Scaffold::server_step(model, c, updates.sums()?, clients)?)
    }

    fn traffic(&self, parameters: usize) -> Traffic {
        let model = Traffic::of_model(parameters);
        Traffic { down: 2 * model.down, ..model }
    }
}
