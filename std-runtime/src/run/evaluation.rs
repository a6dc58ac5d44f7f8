//! A saved model, scored on labelled data.

/// What `fedkern evaluate` prints.
#[derive(Clone, Debug)]
pub struct Evaluation;
