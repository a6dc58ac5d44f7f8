//! Which rows are held out of training.
//!
//! Every rule cuts the test set first and the validation set from what is left. So adding a validation set never
//! changes the test set.

mod draw;
mod ends;

use super::categories::Categories;
use super::partition::{Clients, Partition};
use super::samples::Windows;
use super::{DataError, Dataset, HoldOut, Result, Source};

/// How the training rows are dealt to clients.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dealing {
    pub partition: Partition,
    pub count: usize,
}

impl Default for Dealing {
    fn default() -> Self {
        Self { partition: Partition::ByColumn, count: 1 }
    }
}

/// What becomes of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Train,
    Validation,
    Test,
    /// A window that overlaps one of a later set.
    Dropped,
}

/// A set to hold out, and the key that asks for it.
#[derive(Clone, Copy)]
struct Cut {
    role: Role,
    name: &'static str,
    key: &'static str,
    fraction: f64,
}

impl Cut {
    /// Its share of that many, to the nearest whole number.
    fn share_of(self, count: usize) -> usize {
        libm::round(self.fraction * count as f64) as usize
    }

    fn refusal(self, problem: impl std::fmt::Display) -> DataError {
        DataError::setting(self.key, format!("is {}, {problem}", self.fraction))
    }
}

/// The training file, and what else decides how it is split.
pub(super) struct Whole<'a> {
    pub rows: &'a Dataset,
    pub windows: Option<&'a Windows>,
    pub test_file: Option<&'a Dataset>,
    pub dealing: Dealing,
}

/// What becomes of each row of the training file.
pub(super) struct Split {
    roles: Vec<Role>,
    /// Under `each_client`, who holds the rows of the training set, and of the test set.
    pub train_of_clients: Option<Clients>,
    pub test_of_clients: Option<Clients>,
    /// Whether single rows were drawn at random, which makes each set much like the others.
    pub is_plain: bool,
}

impl Source {
    /// The rule in force: naming the held-out clients is enough to hold out clients.
    pub(super) fn hold_out_rule(&self) -> HoldOut {
        if self.held_out_clients.is_empty() { self.hold_out } else { HoldOut::Clients }
    }
}

/// Checks the keys that say so.
pub(super) fn validate(source: &Source) -> Result<()> {
    cuts(source, source.test.is_some()).map(drop)
}

/// The sets that are held out by a fraction, in order, unless the keys contradict each other.
fn cuts(source: &Source, has_test_file: bool) -> Result<Vec<Cut>> {
    let test =
        Cut { role: Role::Test, name: "test", key: "data.test_fraction", fraction: source.test_fraction };
    let validation = Cut {
        role: Role::Validation,
        name: "validation",
        key: "data.validation_fraction",
        fraction: source.validation_fraction,
    };
    if let Some(cut) = [test, validation].iter().find(|cut| !(0.0..1.0).contains(&cut.fraction)) {
        let problem = format!("must be at least 0 and below 1, not {}", cut.fraction);
        return Err(DataError::setting(cut.key, problem));
    }

    let names_test_clients = !source.held_out_clients.is_empty();
    if names_test_clients && has_test_file {
        let problem = "and data.test each give the test set; remove one of them";
        return Err(DataError::setting("data.held_out_clients", problem));
    }
    if names_test_clients && !matches!(source.hold_out, HoldOut::Rows | HoldOut::Clients) {
        let problem = "holds out whole clients, but data.hold_out does not; remove one of them";
        return Err(DataError::setting("data.held_out_clients", problem));
    }

    let cuts_test = !has_test_file && !names_test_clients;
    if cuts_test && test.fraction + validation.fraction >= 1.0 {
        let problem =
            format!("which with a data.test_fraction of {} leaves nothing to train on", test.fraction);
        return Err(validation.refusal(problem));
    }
    Ok(cuts_test.then_some(test).into_iter().chain([validation]).filter(|cut| cut.fraction > 0.0).collect())
}

impl Split {
    pub fn new(source: &Source, whole: &Whole, seed: u64, notes: &mut Vec<String>) -> Result<Self> {
        let cuts = cuts(source, whole.test_file.is_some())?;
        let overlapping = whole.windows.filter(|windows| windows.overlap);
        let rule = source.hold_out_rule();
        let holds_out_nothing = cuts.is_empty() && source.held_out_clients.is_empty();
        let pairs_test_file = rule == HoldOut::EachClient && whole.test_file.is_some();
        if holds_out_nothing && !pairs_test_file {
            if rule != HoldOut::Rows {
                notes.push("`data.hold_out` is unused: nothing is held out of the training file".into());
            }
            return Ok(Self { is_plain: true, ..Self::of(vec![Role::Train; whole.rows.len()]) });
        }

        let split = match (rule, overlapping) {
            (HoldOut::Rows, None) => {
                Self { is_plain: true, ..Self::of(draw::rows(whole.rows.len(), &cuts, seed)?) }
            }
            (HoldOut::Rows, Some(windows)) => Self::of(draw::recordings(windows, None, &cuts, seed)?),
            (HoldOut::Stratified, None) => Self::of(draw::stratified(classes(whole.rows)?, &cuts, seed)?),
            (HoldOut::Stratified, Some(windows)) => {
                Self::of(draw::recordings(windows, Some(classes(whole.rows)?), &cuts, seed)?)
            }
            (HoldOut::Clients, _) => {
                Self::of(draw::clients(owners(whole.rows, source)?, &source.held_out_clients, &cuts, seed)?)
            }
            (HoldOut::EachClient, _) => ends::split(whole, overlapping, &cuts, seed, notes)?,
        };
        // The fraction of clients says nothing of their rows.
        if !split.is_plain && rule != HoldOut::Clients {
            notes.extend(cuts.iter().filter_map(|&cut| split.far_from_its_fraction(cut)));
        }
        Ok(split)
    }

    fn of(roles: Vec<Role>) -> Self {
        Self { roles, train_of_clients: None, test_of_clients: None, is_plain: false }
    }

    /// The rows of one set, in file order.
    pub fn rows(&self, role: Role) -> Vec<u32> {
        (0..).zip(&self.roles).filter(|&(_, &other)| other == role).map(|(row, _)| row).collect()
    }

    fn far_from_its_fraction(&self, cut: Cut) -> Option<String> {
        let Cut { role, name, key, fraction } = cut;
        let all = self.roles.len();
        let held = count(&self.roles, role);
        let asked = cut.share_of(all).max(1);
        (held > 2 * asked || asked > 2 * held).then(|| {
            format!(
                "the {name} set has {held} of {all} samples, which is as near to the `{key}` of {fraction} as \
                 `data.hold_out` can come"
            )
        })
    }
}

fn count(roles: &[Role], role: Role) -> usize {
    roles.iter().filter(|&&other| other == role).count()
}

fn classes(rows: &Dataset) -> Result<&[u32]> {
    let problem = "\"stratified\" needs classes, but the targets are values";
    rows.classes().ok_or_else(|| DataError::setting("data.hold_out", problem))
}

fn owners<'a>(rows: &'a Dataset, source: &Source) -> Result<&'a Categories> {
    let key = if source.held_out_clients.is_empty() { "data.hold_out" } else { "data.held_out_clients" };
    let problem = "holds out whole clients, but the data names none; set data.client";
    rows.owners.as_deref().ok_or_else(|| DataError::setting(key, problem))
}
