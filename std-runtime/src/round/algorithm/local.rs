use super::{Algorithm, Broadcast, Update, Updates};
use crate::base::Result;

/// No federation: each client trains a model of its own, as if every layer were personal. Nothing is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Local;

impl Algorithm for Local {
    fn name(&self) -> &str {
        "local"
    }

    fn shared_len(&self, _parameters: usize, _personal: usize) -> usize {
        0
    }

    fn accept(&self, _server: &Broadcast, _update: &Update, _updates: &mut Updates) -> Result<()> {
        Ok(())
    }
}
