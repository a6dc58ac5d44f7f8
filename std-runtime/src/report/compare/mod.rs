//! Runs side by side.

mod groups;
mod table;
mod target;

use std::collections::HashSet;
use std::path::Path;
use std::{fs, slice};

use groups::Group;
use target::Goal;
pub use target::Target;

use super::curves::{self, Cost, Measure, Series};
use super::page::{Column, Figure, Page};
use super::plot::color;
use super::record::Record;
use super::units::count;
use crate::base::{Error, Result};

/// Runs side by side, with those that differ only by seed as one group: what `fedkern compare` does.
///
/// ```
/// use fedkern_runtime::output::{Comparison, Target};
/// use fedkern_runtime::{Run, Setup, experiment::Experiment};
///
/// let parent = tempfile::tempdir()?;
/// let folders = ["feddyn", "fedavg"].map(|name| (name, parent.path().join(name)));
/// for (name, folder) in &folders {
///     let setup = Setup::new(Experiment::builtin(&["rounds=2", &format!("algorithm.name={name}")])?)?;
///     Run::new(&setup, setup.simulation()?.build()?, Some(folder))?.finish(|_, _| {})?;
/// }
/// let comparison = Comparison::open(folders.map(|(_, folder)| folder), Some(Target::Accuracy(0.5)))?;
/// assert!(comparison.to_text().contains("rounds to 50%"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Comparison {
    groups: Vec<Group>,
    notes: Vec<String>,
    goal: Option<Goal>,
}

impl Comparison {
    /// Reads the runs' folders, each once. Without a target it takes a round figure that the runs reach.
    pub fn open(folders: impl IntoIterator<Item: AsRef<Path>>, target: Option<Target>) -> Result<Self> {
        let mut runs = Vec::new();
        let mut seen = HashSet::new();
        for folder in folders {
            let folder = folder.as_ref();
            if seen.insert(fs::canonicalize(folder).map_err(Error::file("read", folder))?) {
                runs.push(Record::open(folder)?);
            }
        }
        let goal = Goal::new(target, &runs)?;
        let (groups, notes) = groups::group(runs)?;
        Ok(Self { groups, notes, goal })
    }

    /// A table with a line for each group.
    pub fn to_text(&self) -> String {
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        [table::aligned(&self.group_table())].into_iter().chain(notes).collect()
    }

    /// A self-contained page with the table and the curves.
    pub fn to_html(&self) -> Result<String> {
        let runs = Vec::from_iter(self.groups.iter().flat_map(|group| &group.runs));
        let plural = if runs.len() == 1 { "" } else { "s" };
        let mut page = Page::new(&format!("{} run{plural} compared", count(runs.len())));
        page.table(&self.group_table());
        self.notes.iter().for_each(|note| page.paragraph(note));
        page.paragraph(
            "Accuracy and loss are the last that each run measured. The columns after the rounds to the target give \
             what was spent until then. A dashed line marks the target.",
        );
        if runs.len() > self.groups.len() {
            page.paragraph(
                "Runs that differ only by seed form a group. The table gives their mean, with ± one standard deviation \
                 or with the range in brackets. A curve is the mean of the runs that measured that round, in a band \
                 from the lowest to the highest.",
            );
        }
        for (cost, heading) in Cost::PLOTTED {
            page.section(heading, &Vec::from_iter(self.figures(cost)))?;
        }
        page.heading("Each run");
        let rows = runs.into_iter().map(|run| (run.folder.display().to_string(), slice::from_ref(run)));
        page.table(&table::columns("folder", &Vec::from_iter(rows), self.goal));
        Ok(page.finish())
    }

    /// The page's first plot: test accuracy against rounds or, without one, a loss.
    pub fn to_svg(&self) -> Result<String> {
        let nothing = || Error::custom("these runs have measured nothing that could be plotted");
        self.figures(Cost::Rounds).next().ok_or_else(nothing)?.plot.to_svg()
    }

    fn group_table(&self) -> Vec<Column> {
        let rows = self.groups.iter().map(|group| (group.label.clone(), &group.runs[..]));
        table::columns("experiment", &Vec::from_iter(rows), self.goal)
    }

    fn figures(&self, cost: Cost) -> impl Iterator<Item = Figure> {
        let series = Vec::from_iter(self.groups.iter().enumerate().map(|(index, group)| Series {
            label: &group.label,
            color: color(index),
            runs: &group.runs,
        }));
        Measure::ALL.into_iter().filter_map(move |measure| {
            let target = self.goal.filter(|goal| goal.measure == measure).map(|goal| goal.value);
            curves::figure(&series, measure, cost, target)
        })
    }
}
