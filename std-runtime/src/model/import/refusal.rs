//! Why a foreign model is not taken.

use std::fmt::{self, Display, Formatter};

use indexmap::IndexMap;

use crate::base::clipped;

/// The places that a message lists for one fault.
const PLACES_SHOWN: usize = 6;

/// Why a reader gives no model.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The file is damaged, past a limit, or as a whole of a kind that fedkern does not take.
    File(String),
    /// Every operator that stands in the way.
    Operators(Vec<Unsupported>),
}

/// One operator of a file that fedkern cannot take.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unsupported {
    /// Its type, as the format names it.
    pub operator: String,
    /// Where it stands, such as `operator 7` or `node 7 "/gru/GRU"`.
    pub place: String,
    /// What is wrong with this use of it. It is empty if fedkern has no such operator.
    pub reason: String,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operators = match self {
            Self::File(reason) => return f.write_str(reason),
            Self::Operators(operators) => operators,
        };
        let mut faults: IndexMap<(&str, &str), Vec<&str>> = IndexMap::new();
        for Unsupported { operator, place, reason } in operators {
            faults.entry((operator, reason)).or_default().push(place);
        }
        f.write_str("it has operators that fedkern does not support:")?;
        for ((operator, reason), places) in faults {
            let (shown, others) = places.split_at(places.len().min(PLACES_SHOWN));
            write!(f, "\n  {} at {}", clipped(operator).escape_debug(), shown.join(", "))?;
            if !others.is_empty() {
                write!(f, " and {} more", others.len())?;
            }
            if !reason.is_empty() {
                write!(f, ": {reason}")?;
            }
        }
        Ok(())
    }
}
