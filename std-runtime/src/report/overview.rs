//! The top of `report.html`: what ran, what there is against it, and its chief figures.

use std::path::Path;

use super::curves::Cost;
use super::page::{Headline, Page};
use super::population::Population;
use super::record::{Record, State};
use super::scores::{Scores, worst_tenth_len};
use super::units::{self, count, counted, elided, figure, percent};
use crate::experiment::{Guarantee, program};
use crate::folder::{DEVICES_FILE, Summary};

/// A longer name of a data set loses its middle.
const MAX_DATA_NAME_LEN: usize = 60;

pub(super) fn title(run: &Record) -> String {
    format!("{} on {}", run.setting("algorithm.name"), data_name(run.setting("data.train")))
}

/// A file's name, the folder in which a pattern starts, or the first of a list.
fn data_name(setting: &str) -> String {
    if let Ok(toml::Value::Array(paths)) = setting.parse()
        && let [toml::Value::String(first), others @ ..] = &paths[..]
    {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", count(others.len())) };
        return file_name(first) + &more;
    }
    file_name(setting)
}

fn file_name(path: &str) -> String {
    let parts = Vec::from_iter(Path::new(path).iter().map(|part| part.to_string_lossy()));
    let fixed = parts.iter().position(|part| part.contains(['*', '{'])).unwrap_or(parts.len());
    elided(&parts[fixed.saturating_sub(1)..].join("/"), MAX_DATA_NAME_LEN)
}

pub(super) fn warn(page: &mut Page, run: &Record) {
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
}

/// `ranked` is the number of clients that the worst tenth was taken from.
pub(super) fn headlines(summary: &Summary, ranked: usize) -> Vec<Headline> {
    const OWN: &str = "mean of own models";
    let worst = match ranked {
        0 => "of the clients".into(),
        _ => format!("{} of {}", count(worst_tenth_len(ranked)), counted(ranked, ["client", "clients"])),
    };
    let epsilon = summary.epsilon.map(|epsilon| Guarantee::rounded_up(epsilon).to_string());
    let delta = summary.privacy.map(|privacy| format!("at delta {:e}", privacy.delta)).unwrap_or_default();
    let headlines = [
        ("Personal accuracy", summary.personal_accuracy.map(percent), OWN),
        ("Personal MAE", summary.personal_mae.map(figure), OWN),
        ("Test accuracy", summary.test_accuracy.map(percent), "of the saved model"),
        ("Macro F1", summary.test_macro_f1.map(percent), "mean over classes"),
        ("Test MAE", summary.test_mae.map(figure), "mean absolute error"),
        ("Test loss", summary.test_loss.map(figure), "mean over samples"),
        ("Worst tenth", summary.worst_tenth_accuracy.map(percent), &worst),
        ("Best round", summary.best_round.map(|round| count(round as usize)), "lowest validation loss"),
        ("Epsilon", epsilon, &delta),
    ];
    let headline = |(name, value, detail): (_, Option<String>, &str)| {
        Some(Headline { name, value: value?, detail: detail.into() })
    };
    headlines.into_iter().filter_map(headline).collect()
}

/// What the scores were measured on, and which round's they are. It is empty if the folder does not tell.
pub(super) fn basis(run: &Record, summary: &Summary, scores: Option<&Scores>) -> String {
    let mut sentences = Vec::new();
    if let Some(scores) = scores {
        sentences.push(test_set(run, scores));
    } else if summary.test_loss.is_none() && run.metrics.iter().all(|round| round.test_loss.is_none()) {
        sentences
            .push("No test set was scored, so this page cannot tell how the model does on new data.".into());
    }
    if run.setting("data.normalize_targets") == "true" {
        sentences.push("The training loss is of scaled targets, and all else is in their own units.".into());
    }
    if summary.stopped_early {
        let rounds = run.metrics.len();
        sentences
            .push(format!("Training ended after round {rounds}, as the validation loss no longer fell."));
    }
    if let Some(round) = summary.best_round {
        sentences.push(format!("The saved model and its scores are those of round {round}."));
    }
    sentences.join(" ")
}

/// What a private run has spent, and what that is worth.
pub(super) fn privacy(run: &Record) -> Option<String> {
    let spent = match run.summary.as_ref().and_then(|summary| summary.privacy) {
        Some(guarantee) => guarantee.to_string(),
        None => format!("{} so far", Guarantee::rounded_up(run.epsilon()?)),
    };
    let worth = match run.folder.join(DEVICES_FILE).exists() {
        true => "That covers the model's weights, but neither this page nor the run's logs.",
        false => "It was simulated, and its noise follows the seed, so it is a study and protects nobody.",
    };
    Some(format!("This run has spent an epsilon of {spent}. {worth}"))
}

fn test_set(run: &Record, scores: &Scores) -> String {
    let samples = counted(scores.samples as usize, ["sample", "samples"]);
    let clients = counted(scores.clients.len(), ["client", "clients"]);
    let file = run.setting("data.test");
    if !file.is_empty() {
        return format!("The test set is the {samples} of {}.", data_name(file));
    }
    let hold_out = run.setting("data.hold_out");
    if hold_out == "clients" || !run.setting("data.held_out_clients").is_empty() {
        return format!("The test set is the {samples} of {clients} that took no part in training.");
    }
    if hold_out == "each_client" {
        return format!("The test set is {samples}, taken from the end of each client's data.");
    }
    let within = if hold_out == "stratified" { " within each class" } else { "" };
    let doubt = " The same clients trained, so the model may do worse for someone new.";
    let doubt = if scores.clients.is_empty() { "" } else { doubt };
    format!("The test set is {samples}, held out at random{within}.{doubt}")
}

pub(super) fn facts(
    run: &Record,
    population: Option<&Population>,
) -> impl Iterator<Item = (&'static str, String)> {
    let summary = run.summary.as_ref();
    let spent = |cost: Cost| Some(cost.total(&run.metrics)).filter(|&total| total > 0.0);
    let rejected = run.metrics.iter().map(|metrics| metrics.rejected).fold(0, usize::saturating_add);
    let facts = [
        ("Rounds", Some(count(run.metrics.len()))),
        ("Clients", population.map(|population| count(population.samples.len()))),
        ("Attackers", population.and_then(Population::attackers).map(count)),
        ("Parameters", summary.map(|summary| count(summary.parameters))),
        ("Validation loss", summary.and_then(|summary| summary.validation_loss).map(figure)),
        ("Rejected updates", (rejected > 0).then(|| count(rejected))),
        ("Uploaded", spent(Cost::BytesUp).map(units::bytes)),
        ("Downloaded", spent(Cost::BytesDown).map(units::bytes)),
        ("Simulated time", spent(Cost::SimulatedTime).map(units::seconds)),
        ("Training time", summary.map(|summary| units::seconds(summary.train_seconds))),
        ("Digest", summary.map(|summary| summary.digest.clone())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?)))
}
