//! Notes on privacy and attacks that do less than they seem to.

use super::Setup;

impl Setup {
    pub(super) fn uplink_notes(&self) -> impl Iterator<Item = String> {
        self.delta_note().into_iter().chain(self.no_attacker_note())
    }

    fn delta_note(&self) -> Option<String> {
        let delta = self.uplink.privacy.as_ref()?.delta;
        let clients = self.clients.len();
        (delta >= 1.0 / clients as f64).then(|| {
            format!(
                "`privacy.delta` is {delta:e}, which is not below 1 in {clients} clients, so it would allow for \
                 publishing a client's rows whole; lower it"
            )
        })
    }

    /// A share of 0 is how a sweep asks for none.
    fn no_attacker_note(&self) -> Option<String> {
        let share = self.experiment.attack?.share.filter(|&share| share > 0.0)?;
        self.uplink.attackers.as_ref()?.clients.is_empty().then(|| {
            let holders = self.clients.holders().count();
            format!("an `attack.share` of {share} rounds to none of the {holders} clients, so nobody attacks")
        })
    }
}
