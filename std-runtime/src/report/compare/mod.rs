//! Runs side by side.

mod dots;
mod entries;
mod groups;
mod mark;
mod sheet;
mod table;
mod target;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::slice;

use groups::Group;
pub(crate) use mark::SweepMark;
use table::Row;
pub(crate) use target::Aim;
use target::Goal;
pub use target::Target;

use super::curves::{self, Cost, Measure, Series};
use super::page::{Figure, Page};
use super::plot::color;
use super::table::{Column, aligned};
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
    metric: Option<Measure>,
    goal: Option<Goal>,
}

impl Comparison {
    /// Reads the runs' folders, each once. A sweep's folder stands for the runs in it. Without a target it takes a round
    /// figure that the runs reach.
    pub fn open(folders: impl IntoIterator<Item: AsRef<Path>>, target: Option<Target>) -> Result<Self> {
        Self::open_named(folders.into_iter().map(|folder| (None, folder)), None, target)
    }

    /// The same, where a folder may have a name for its row and its curve, which its other seeds then share.
    ///
    /// The `metric` is a score's key in `metrics.csv` or `summary.json`, such as `test_macro_f1`. It is plotted first,
    /// and the target is a value of it.
    pub fn open_named(
        folders: impl IntoIterator<Item = (Option<String>, impl AsRef<Path>)>,
        metric: Option<&str>,
        target: Option<Target>,
    ) -> Result<Self> {
        let folders = Vec::from_iter(folders.into_iter().map(|(name, path)| (name, path.as_ref().into())));
        Self::with_aim(&folders, Aim::new(metric, target)?)
    }

    pub(crate) fn with_aim(folders: &[(Option<String>, PathBuf)], aim: Aim) -> Result<Self> {
        let (groups, notes) = groups::group(entries::open(folders)?)?;
        let goal = Goal::new(aim, &Vec::from_iter(groups.iter().flat_map(|group| &group.runs)))?;
        Ok(Self { groups, notes, metric: aim.metric, goal })
    }

    /// A table with a line for each group. If the runs scored each client, a second table has those scores.
    pub fn to_text(&self) -> String {
        let tables = Vec::from_iter(self.group_tables().iter().map(|columns| aligned(columns)));
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        [tables.join("\n")].into_iter().chain(notes).collect()
    }

    /// A row for each group, with a column for the mean and one for the deviation of every score that the runs have.
    pub fn to_csv(&self) -> Result<String> {
        sheet::text(&self.group_rows(), self.goal)
    }

    /// A self-contained page with the tables and the curves.
    pub fn to_html(&self) -> Result<String> {
        let runs = Vec::from_iter(self.groups.iter().flat_map(|group| &group.runs));
        let plural = if runs.len() == 1 { "" } else { "s" };
        let mut page = Page::new(&format!("{} run{plural} compared", count(runs.len())));
        let tables = self.group_tables();
        tables.iter().for_each(|columns| page.table(columns));
        self.notes.iter().for_each(|note| page.paragraph(note));
        page.paragraph(
            "Scores are those of the round that a run kept, or else the last that it measured. The columns after the \
             rounds to the target give what was spent until then. A dashed line marks the target.",
        );
        if runs.iter().any(|run| run.epsilon().is_some()) {
            page.paragraph(
                "Epsilon is the most that any of a row's runs has spent, each at its own delta. The noise of a simulated \
                 run follows its seed, so that is a study and protects nobody.",
            );
        }
        if tables.len() > 1 {
            page.paragraph(
                "Test scores are the shared model's, before any fine-tuning, and with the clients' mean of any personal \
                 layer. A personal score is the mean over the clients, each with its own model on its own held-out \
                 rows. The worst tenth is the mean accuracy of the tenth of the clients that score lowest.",
            );
        }
        if runs.len() > self.groups.len() {
            page.paragraph(
                "Runs that differ only by seed form a group. The table gives their mean, with ± one standard deviation \
                 or with the range in brackets. A curve is the mean of the runs that measured that round, in a band \
                 from the lowest to the highest.",
            );
        }
        for (heading, figures) in self.sections() {
            page.section(heading, &figures)?;
        }
        page.heading("Each run");
        let rows = runs.into_iter().map(|run| (run.folder.display().to_string(), slice::from_ref(run)));
        for columns in table::tables("folder", &Vec::from_iter(rows), self.metric, self.goal) {
            page.table(&columns);
        }
        Ok(page.finish())
    }

    /// The page's first plot: the chosen metric, or else test accuracy against rounds or, without one, a loss.
    pub fn to_svg(&self) -> Result<String> {
        let nothing = || Error::custom("these runs have measured nothing that could be plotted");
        self.sections().into_iter().flat_map(|(_, figures)| figures).next().ok_or_else(nothing)?.plot.to_svg()
    }

    /// Writes the table to a name that ends in `.csv`, the first plot to one in `.svg`, and the page to any other.
    ///
    /// It replaces only a page, a plot, or a table that a comparison wrote: a slip must not cost anybody their data.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let (text, may_replace) = match ending.to_str() {
            Some("csv") => (self.to_csv()?, !path.is_file() || is_a_sheet(path)),
            Some("svg") => (self.to_svg()?, true),
            Some("html" | "htm") => (self.to_html()?, true),
            _ => (self.to_html()?, !path.is_file()),
        };
        if !may_replace {
            let reason = "it exists, and is no page, plot or table of a comparison; choose another name";
            return Err(Error::run_file(path, reason));
        }
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
        written.map_err(Error::file("write", path))
    }

    fn group_rows(&self) -> Vec<Row<'_>> {
        self.groups.iter().map(|group| (group.label.clone(), &group.runs[..])).collect()
    }

    fn group_tables(&self) -> Vec<Vec<Column>> {
        table::tables("experiment", &self.group_rows(), self.metric, self.goal)
    }

    /// The plots under their headings, with the chosen metric's first.
    fn sections(&self) -> Vec<(&'static str, Vec<Figure>)> {
        let series = Vec::from_iter(self.groups.iter().enumerate().map(|(index, group)| Series {
            label: &group.label,
            color: color(index),
            runs: &group.runs,
        }));
        let metric_first = |measures: Vec<Measure>| {
            self.metric
                .into_iter()
                .chain(measures.into_iter().filter(|&measure| Some(measure) != self.metric))
        };
        let mut sections = Vec::from_iter(Cost::PLOTTED.map(|(cost, heading)| {
            let figures = metric_first(Measure::against(cost).collect()).filter_map(|measure| {
                let target = self.goal.filter(|goal| goal.measure == measure).map(|goal| goal.value);
                curves::figure(&series, measure, cost, target)
            });
            (heading, figures.collect())
        }));
        let of_clients = metric_first(Measure::OF_CLIENTS.into()).filter(|measure| !measure.has_curve());
        let figures = of_clients.filter_map(|measure| dots::figure(&series, measure));
        let is_first = self.metric.is_some_and(|metric| !metric.has_curve());
        sections.insert(if is_first { 0 } else { 1 }, ("Client by client, at the end", figures.collect()));
        sections
    }
}

/// Whether a file is empty, or starts as a comparison's CSV does.
fn is_a_sheet(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(sheet::START.len() as u64).read_to_end(&mut start));
    read.is_ok() && (start.is_empty() || start == sheet::START.as_bytes())
}
