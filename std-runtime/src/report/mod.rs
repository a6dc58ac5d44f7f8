//! `report.html`, and the comparison of runs. Both are made from the runs' folders alone.

pub(crate) mod compare;
mod curves;
mod gossip;
mod page;
mod plot;
mod population;
pub(crate) mod record;
mod scores;
mod units;

use std::path::Path;

pub use compare::{Comparison, Target};
use curves::{Cost, Measure, Series};
use page::Page;
use population::Population;
use record::{Record, State};
pub(crate) use scores::worst_tenth_mean;
pub use scores::{ClassScores, ClientScores, Scores};

use crate::base::Result;
use crate::experiment::program;
use crate::folder::clients;

pub(crate) const FILE: &str = "report.html";

/// The text of `report.html` for a run's folder. The run need not have ended.
pub fn report_html(folder: impl AsRef<Path>) -> Result<String> {
    let run = Record::open(folder.as_ref())?;
    let clients = run.folder.join(clients::FILE);
    let population = clients.exists().then(|| Population::read(&clients)).transpose()?;
    let data = Path::new(run.setting("data.train")).file_name().unwrap_or_default();
    let mut page = Page::new(&format!("{} on {}", run.setting("algorithm.name"), data.display()));
    if let Some(reason) = run.divergence() {
        page.warning(&format!("This run failed, and keeps its last good model: {reason}."));
    } else if run.state() == State::Unfinished {
        let done = run.metrics.len();
        page.warning(&format!("This run has done {done} of its {} rounds.", run.setting("rounds")));
    } else if let Some(summary) = &run.summary {
        summary.warnings.iter().for_each(|warning| page.warning(&format!("In this run, {warning}.")));
    }
    let (overrides, _) = program::split(&run.experiment);
    if !overrides.is_empty() {
        page.warning(&format!("This run had {}, whatever its experiment says.", program::listed(&overrides)));
    }
    page.facts(facts(&run, population.as_ref()));

    let series = [Series { label: "", color: plot::BLUE, runs: std::slice::from_ref(&run) }];
    for (cost, heading) in Cost::PLOTTED {
        let figures =
            Measure::ALL.into_iter().filter_map(|measure| curves::figure(&series, measure, cost, None));
        page.section(heading, &Vec::from_iter(figures))?;
    }
    if let Some(population) = population {
        page.section("Gossip", &gossip::figures(&run.folder, population.samples.len())?)?;
        page.section("Clients", &population.figures())?;
    }
    page.heading("Experiment");
    page.code(&run.experiment);
    Ok(page.finish())
}

fn facts(run: &Record, population: Option<&Population>) -> impl Iterator<Item = (&'static str, String)> {
    let summary = run.summary.as_ref();
    let spent = |cost: Cost| Some(cost.total(&run.metrics)).filter(|&total| total > 0.0);
    let rejected = run.metrics.iter().map(|metrics| metrics.rejected).fold(0, usize::saturating_add);
    let facts = [
        ("Test accuracy", summary.and_then(|summary| summary.test_accuracy).map(units::percent)),
        ("Test loss", summary.and_then(|summary| summary.test_loss).map(|loss| units::rounded(loss, 4))),
        ("Rounds", Some(units::count(run.metrics.len()))),
        ("Clients", population.map(|population| units::count(population.samples.len()))),
        ("Parameters", summary.map(|summary| units::count(summary.parameters))),
        ("Rejected updates", (rejected > 0).then(|| units::count(rejected))),
        ("Uploaded", spent(Cost::BytesUp).map(units::bytes)),
        ("Downloaded", spent(Cost::BytesDown).map(units::bytes)),
        ("Simulated time", spent(Cost::SimulatedTime).map(units::seconds)),
        ("Training time", summary.map(|summary| units::seconds(summary.train_seconds))),
        ("Digest", summary.map(|summary| summary.digest.clone())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?)))
}
