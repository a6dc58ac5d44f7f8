//! Each client's test score, from the worst to the best.

use std::collections::HashMap;
use std::path::Path;

use super::page::{Figure, MAX_LISTED, Page};
use super::plot::{Axis, BLUE, GREY, Mark, ORANGE, Plot, tint};
use super::scores::{ClientScores, Scores, worst_tenth_len};
use super::table::{Cell, Listing, Row};
use super::units::{count, counted, extent, mean, shortened};
use crate::base::{Result, inert};
use crate::folder::clients::PERSONAL_COLUMNS;
use crate::folder::table::Table;

/// The clients that get a dot of their own. Of more, neighbours in rank share one.
const MAX_DOTS: usize = 100;
/// The names along the axis have this many characters in all, or else ranks stand there.
const NAME_ROOM: usize = 60;

/// Clients in the order of their scores, the worst first.
pub(super) struct Ranking<'a> {
    measure: Measure,
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    /// What it is ranked by.
    scores: &'a ClientScores,
    /// The global model's scores on the same rows, if the others are those of a model of its own.
    global: Option<&'a ClientScores>,
}

#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Accuracy,
    Mae,
    Loss,
}

impl Measure {
    fn of(self, client: &ClientScores) -> Option<f64> {
        match self {
            Self::Accuracy => client.accuracy,
            Self::Mae => client.mae,
            Self::Loss => client.loss,
        }
    }

    /// Lower for a worse client, and lowest for one whose score was not finite.
    fn merit(self, client: &ClientScores) -> f64 {
        let sign = if self == Self::Accuracy { 1.0 } else { -1.0 };
        self.of(client).map_or(f64::NEG_INFINITY, |score| sign * score)
    }

    /// The title of its axis, and the size of that axis's unit.
    fn scale(self) -> (&'static str, f64) {
        match self {
            Self::Accuracy => ("Accuracy (%)", 0.01),
            Self::Mae => ("Mean absolute error", 1.0),
            Self::Loss => ("Loss", 1.0),
        }
    }
}

impl<'a> Ranking<'a> {
    pub fn of(clients: &'a [ClientScores]) -> Self {
        Self::sorted(clients.iter().map(|scores| Entry { scores, global: None }).collect())
    }

    /// By their own models, unless the global model was scored on other sets of rows.
    fn beside(own: &'a [ClientScores], global: &'a [ClientScores]) -> Option<Self> {
        // The names of `own` were read from a CSV file.
        let by_name: HashMap<String, &ClientScores> =
            own.iter().map(|client| (client.name.clone(), client)).collect();
        let entry = |global: &'a ClientScores| {
            let scores = by_name.get(&inert(&global.name)).filter(|own| own.samples == global.samples)?;
            Some(Entry { scores, global: Some(global) })
        };
        let entries: Vec<Entry> = global.iter().map(entry).collect::<Option<_>>()?;
        (entries.len() == own.len()).then(|| Self::sorted(entries))
    }

    fn sorted(mut entries: Vec<Entry<'a>>) -> Self {
        let is_known = |measure: &Measure| entries.iter().any(|entry| measure.of(entry.scores).is_some());
        let measure = [Measure::Accuracy, Measure::Mae].into_iter().find(is_known).unwrap_or(Measure::Loss);
        entries.sort_by(|a, b| measure.merit(a.scores).total_cmp(&measure.merit(b.scores)));
        Self { measure, entries }
    }

    /// Whether any client has a model of its own that scores otherwise than the global one.
    fn has_own_models(&self) -> bool {
        let figures = |client: &ClientScores| (client.loss, client.accuracy);
        self.entries
            .iter()
            .any(|entry| entry.global.is_some_and(|global| figures(global) != figures(entry.scores)))
    }

    /// Its worst tenth is marked.
    pub fn listing(&self) -> Listing {
        let worst = worst_tenth_len(self.entries.len());
        let row = |(rank, &Entry { scores, global }): (usize, &Entry)| {
            let cells = [
                Cell::Count(scores.samples),
                Cell::share(scores.accuracy),
                Cell::number(scores.mae),
                Cell::share(global.and_then(|global| global.accuracy)),
                Cell::number(global.and_then(|global| global.mae)),
                Cell::share(scores.macro_f1),
                // A phone has no room for a further column beside the global model's.
                Cell::number(scores.loss.filter(|_| global.is_none())),
            ];
            Row { is_marked: rank < worst, ..Row::new(&global.unwrap_or(scores).name, cells) }
        };
        let titles = ["Samples", "Accuracy", "MAE", "Global model", "Global model", "Macro F1", "Loss"];
        Listing::new("Client", &titles, self.entries.iter().enumerate().map(row).collect())
    }

    /// `model` says whose scores they are.
    fn show(&self, page: &mut Page, model: &str) -> Result<()> {
        let clients = self.entries.len();
        let worst = counted(worst_tenth_len(clients), ["client", "clients"]);
        let mut caption = format!("{model}, worst first. The worst tenth, {worst}, is marked.");
        if clients > MAX_LISTED {
            caption += &format!(" These are {} of the {}.", count(MAX_LISTED), count(clients));
        }
        page.panels(|page| {
            self.figure(model).map_or(Ok(()), |figure| page.figure(&figure))?;
            page.listing(&self.listing(), &caption);
            Ok(())
        })
    }

    /// A dot for each client, and a line to it from the global model's.
    fn figure(&self, model: &str) -> Option<Figure> {
        let (title, unit) = self.measure.scale();
        let clients = self.entries.len();
        let dots = clients.min(MAX_DOTS);
        let worst = worst_tenth_len(clients);
        let radius = if dots > 40 { 1.75 } else { 3.5 };
        let (x, first) = self.client_axis();

        let mut marks = Vec::new();
        let mut heights = Vec::new();
        for dot in 0..dots {
            let ranks = dot * clients / dots..(dot + 1) * clients / dots;
            let place = first + (ranks.start + ranks.end - 1) as f64 / 2.0;
            let color = if ranks.start < worst { ORANGE } else { BLUE };
            let entries = &self.entries[ranks];
            let Some(own) = self.mean(entries.iter().map(|entry| entry.scores)) else { continue };
            let center = (place, own / unit);
            if let Some(global) = self.mean(entries.iter().filter_map(|entry| entry.global)) {
                let start = (place, global / unit);
                marks.push(Mark::Line { points: vec![start, center], color: tint(GREY, 0.5), width: 1.0 });
                marks.push(Mark::Disc { center: start, radius: 0.75 * radius, color: GREY });
                heights.push(start.1);
            }
            marks.push(Mark::Disc { center, radius, color });
            heights.push(center.1);
        }
        let (low, high) = extent(heights)?;
        // Equal scores would have an axis to both sides of them, and so perhaps above 100%.
        let mut plot = Plot::new(x, Axis::around(title, (low.min(0.95 * high), high)));
        plot.marks.push(Mark::Rule { y: self.mean(self.entries.iter().map(|entry| entry.scores))? / unit });
        plot.marks.extend(marks);
        plot.legend.push(("worst tenth".into(), ORANGE));
        plot.legend.extend((clients > worst).then(|| ("the others".into(), BLUE)));
        plot.legend.extend(self.entries[0].global.map(|_| ("with the global model".into(), GREY)));

        let mut caption = format!("{model}. Dashed: the mean over the clients.");
        if dots < clients {
            caption += &format!(" Each dot is the mean of a hundredth of the {} clients.", count(clients));
        }
        Some(Figure { name: "client-test-scores".into(), caption, plot })
    }

    /// The mean score of those that have one.
    fn mean(&self, clients: impl Iterator<Item = &'a ClientScores>) -> Option<f64> {
        let scores = Vec::from_iter(clients.filter_map(|client| self.measure.of(client)));
        (!scores.is_empty()).then(|| mean(&scores))
    }

    /// Their names if there is room for all, or else their ranks; and where the first client stands on it.
    fn client_axis(&self) -> (Axis, f64) {
        const TITLE: &str = "Client, from worst to best";
        let clients = self.entries.len();
        let name = |entry: &Entry| shortened(&entry.global.unwrap_or(entry.scores).name, NAME_ROOM);
        let names = Vec::from_iter(self.entries.iter().take(NAME_ROOM).map(name));
        let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        if clients * (longest + 2) <= NAME_ROOM {
            (Axis::slots(TITLE, &names), 0.0)
        } else {
            (Axis::linear("Rank, from worst to best", (0.4, clients as f64 + 0.6)).whole(), 1.0)
        }
    }
}

/// The scores in `clients.csv` of each client's own model, on the rows held out of it. There are none but under
/// `hold_out = "each_client"`.
pub(super) fn read_personal(path: &Path) -> Result<Vec<ClientScores>> {
    let mut table = Table::open(path)?;
    let [samples, accuracy, macro_f1, loss, mae] = PERSONAL_COLUMNS.map(|name| table.column(name));
    let Some(samples) = samples else { return Ok(Vec::new()) };
    let [client] = table.columns(["client"])?;
    let name = table.column("name").unwrap_or(client);
    let mut clients = Vec::new();
    while table.next_row()? {
        let figure = |column: Option<usize>| -> Result<Option<f64>> {
            let number = column.map(|column| table.number(column)).transpose()?;
            Ok(number.flatten().filter(|number| number.is_finite()))
        };
        clients.push(ClientScores {
            name: table.text(name).into(),
            samples: table.count(samples)?.into(),
            loss: figure(loss)?,
            accuracy: figure(accuracy)?,
            macro_f1: figure(macro_f1)?,
            mae: figure(mae)?,
        });
    }
    clients.retain(|client| client.samples > 0);
    Ok(clients)
}

/// Adds the page's section, if any client has a test score. `own` are the [personal](read_personal) ones.
pub(super) fn show(page: &mut Page, scores: Option<&Scores>, own: &[ClientScores]) -> Result<()> {
    const GLOBAL: &str = "The saved model on each client's test samples";
    const OWN: &str = "Each client's own model on its test samples";
    let global = scores.map_or(&[][..], |scores| &scores.clients);
    if global.is_empty() && own.is_empty() {
        return Ok(());
    }
    page.heading("Clients' test scores");
    match Ranking::beside(own, global) {
        Some(both) if both.has_own_models() => both.show(page, OWN),
        Some(_) => Ranking::of(global).show(page, GLOBAL),
        None => {
            let apart = [(own, OWN), (global, GLOBAL)].into_iter().filter(|(clients, _)| !clients.is_empty());
            apart.into_iter().try_for_each(|(clients, model)| Ranking::of(clients).show(page, model))
        }
    }
}
