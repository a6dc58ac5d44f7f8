//! What happened in a round.

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result};

/// What became of one chosen client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Its number.
    pub client: u32,
    /// The rows that it holds.
    pub rows: u32,
    /// The rows that it trained on, each counted as often as it came up.
    pub trained: u64,
    /// The sum of their data losses.
    pub loss: f32,
    /// Whether its update counted.
    pub verdict: Verdict,
}

/// Whether an update counted. One that did not changed nothing, on either side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Verdict {
    /// It did.
    Accepted,
    /// It was bad, for this reason.
    Rejected(String),
    /// It never arrived.
    Lost,
}

impl Verdict {
    /// The verdict on an update, from the attempt to admit it. A bad one is rejected. Any other failure is the run's.
    pub(crate) fn of(attempt: Result<Self>) -> Result<Self> {
        use fedkern::Error::{BadState, BadUpdate};
        match attempt {
            Err(Error::Kernel(cause @ (BadUpdate { .. } | BadState { .. }))) => {
                Ok(Self::Rejected(cause.to_string()))
            }
            other => other,
        }
    }
}

/// One round's own figures.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RoundReport {
    /// The round, from 1.
    pub round: u32,
    /// Each chosen client, in order.
    pub outcomes: Vec<Outcome>,
    /// In gossip, the nodes that took their mean: first the one that was drawn, then its neighbours.
    pub meeting: Vec<u32>,
    /// The bytes of the uploads that arrived, rejected ones too.
    pub bytes_up: u64,
    /// The bytes sent to the chosen clients.
    pub bytes_down: u64,
    /// Wall time.
    pub train_seconds: f64,
    /// The round's time under a cost model.
    pub simulated_seconds: Option<f64>,
    /// In a private run, the ε that all rounds so far have spent.
    pub epsilon: Option<f64>,
}

impl RoundReport {
    /// The clients whose updates counted.
    pub fn accepted(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Accepted)
    }

    /// The clients whose updates were bad, each with the reason.
    pub fn rejected(&self) -> impl Iterator<Item = (u32, &str)> {
        self.outcomes.iter().filter_map(|outcome| match &outcome.verdict {
            Verdict::Rejected(reason) => Some((outcome.client, reason.as_str())),
            Verdict::Accepted | Verdict::Lost => None,
        })
    }

    /// The mean data loss over the rows that accepted clients trained on.
    pub fn train_loss(&self) -> Option<f64> {
        let rows: u64 = self.accepted().map(|outcome| outcome.trained).sum();
        (rows > 0).then(|| self.accepted().map(|outcome| f64::from(outcome.loss)).sum::<f64>() / rows as f64)
    }

    /// The rows that all chosen clients trained on.
    pub fn samples_trained(&self) -> u64 {
        self.outcomes.iter().map(|outcome| outcome.trained).sum()
    }
}
