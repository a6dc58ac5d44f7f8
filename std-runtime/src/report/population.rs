//! Pictures of `clients.csv`, whose size does not grow with the clients or the classes.

use std::path::Path;

use super::page::Figure;
use super::plot::{Axis, BLUE, Color, Mark, ORANGE, Plot, color, round_step, tint};
use super::units::{count, extent, shortened};
use crate::base::Result;
use crate::folder::clients::{ATTACKER_COLUMN, CLASS_PREFIX, TARGET_COLUMNS};
use crate::folder::table::Table;

/// The clients that get a bar of their own. Of more, a sample is shown: a mean over several would hide their skew.
const MAX_BARS: usize = 100;
/// Beyond this, neighbouring classes share a colour.
const MAX_COLORS: usize = 20;
/// If a name is longer, axes show the clients' numbers.
const MAX_NAME_LEN: usize = 14;
const BINS: f64 = 30.0;

/// Every client's figures, and the details of those that are shown.
#[derive(Default)]
pub(super) struct Population {
    pub samples: Vec<f64>,
    rounds: Vec<f64>,
    losses: Vec<f64>,
    /// Whether each is an attacker. It is empty if the run had no attack.
    attacks: Vec<bool>,
    classes: Vec<String>,
    shown: Vec<Client>,
}

struct Client {
    number: usize,
    name: String,
    /// Its rows of each class or, without classes, the mean and the deviation of its targets.
    holdings: Vec<f64>,
}

impl Population {
    pub fn read(path: &Path) -> Result<Self> {
        let mut table = Table::open(path)?;
        let mut population = Self::default();
        let [client, samples, rounds, loss] = table.columns(["client", "samples", "rounds", "loss"])?;
        let attacker = table.column(ATTACKER_COLUMN);
        while table.next_row()? {
            if let Some(attacker) = attacker {
                population.attacks.push(table.count(attacker)? > 0);
            }
            population.samples.push(table.count(samples)?.into());
            population.rounds.push(table.count(rounds)?.into());
            population.losses.push(table.number(loss)?.unwrap_or(f64::NAN));
        }

        let mut columns = Vec::new();
        for (column, name) in table.header().iter().enumerate() {
            let Some(class) = name.strip_prefix(CLASS_PREFIX) else { continue };
            columns.push(column);
            population.classes.push(shortened(class, 24));
        }
        if columns.is_empty() {
            columns = table.columns(TARGET_COLUMNS)?.into();
        }
        let name = table.column("name").unwrap_or(client);
        let all = population.samples.len();
        let mut table = Table::open(path)?;
        for row in 0..all {
            if table.next_row()? && row == population.shown.len() * all / all.min(MAX_BARS) {
                let holdings = columns.iter().map(|&column| Ok(table.number(column)?.unwrap_or(f64::NAN)));
                let name = shortened(&table.text(name), MAX_NAME_LEN + 1);
                population.shown.push(Client {
                    number: row,
                    name,
                    holdings: holdings.collect::<Result<_>>()?,
                });
            }
        }
        Ok(population)
    }

    pub fn figures(&self) -> Vec<Figure> {
        let partition = if self.classes.is_empty() { self.targets() } else { self.class_bars() };
        let bars_show_sizes = !self.classes.is_empty() && !self.is_sampled();
        let figures = [
            partition,
            self.spread("Rows", "Training rows held.", &self.samples).filter(|_| !bars_show_sizes),
            self.spread("Loss", "The saved model's loss on each client's training rows.", &self.losses),
            self.spread("Rounds", "Rounds in which a client's update counted.", &self.rounds),
        ];
        figures.into_iter().flatten().collect()
    }

    /// Their number, if the run had an attack.
    pub fn attackers(&self) -> Option<usize> {
        (!self.attacks.is_empty()).then(|| self.attacks.iter().filter(|&&attacks| attacks).count())
    }

    fn is_attacker(&self, client: usize) -> bool {
        self.attacks.get(client) == Some(&true)
    }

    /// Attackers have a colour of their own.
    fn plot_of_clients(&self, x: Axis, y: Axis) -> Plot {
        let mut plot = Plot::new(x, y);
        if self.attacks.contains(&true) {
            plot.legend = vec![("Honest".into(), BLUE), ("Attacker".into(), ORANGE)];
        }
        plot
    }

    fn is_sampled(&self) -> bool {
        self.shown.len() < self.samples.len()
    }

    fn client_axis(&self) -> Axis {
        let names_fit = self.shown.iter().all(|client| client.name.chars().count() <= MAX_NAME_LEN);
        let label = |client: &Client| if names_fit { client.name.clone() } else { client.number.to_string() };
        Axis::slots("Client", &Vec::from_iter(self.shown.iter().map(label)))
    }

    fn partition_figure(&self, caption: &str, plot: Plot) -> Figure {
        let mut caption = caption.to_owned();
        if self.is_sampled() {
            caption += &format!(" {MAX_BARS} of the {} clients, evenly spaced.", count(self.samples.len()));
        }
        Figure { name: "partition".into(), caption, plot }
    }

    fn class_bars(&self) -> Option<Figure> {
        let per_color = self.classes.len().div_ceil(MAX_COLORS);
        let (_, tallest) = extent(self.shown.iter().map(|client| client.holdings.iter().sum()))?;
        let mut plot = Plot::new(self.client_axis(), Axis::around("Rows", (0.0, tallest)).whole());
        for (slot, client) in self.shown.iter().enumerate() {
            let mut top = 0.0;
            for (index, classes) in client.holdings.chunks(per_color).enumerate() {
                let rows: f64 = classes.iter().sum();
                plot.marks.extend((rows > 0.0).then(|| self.bar(slot, top, top + rows, color(index))));
                top += rows;
            }
        }
        let label = |classes: &[String]| match classes {
            [first, .., last] => format!("{first} to {last}"),
            one => one.concat(),
        };
        plot.legend.extend(self.classes.chunks(per_color).map(label).zip((0..).map(color)));
        Some(self.partition_figure("The partition: each client's rows, by class.", plot))
    }

    fn targets(&self) -> Option<Figure> {
        let moments = self.shown.iter().map(|client| (client.holdings[0], client.holdings[1])).enumerate();
        let moments = moments.filter(|(_, (mean, std))| (mean + std).is_finite());
        let span = extent(moments.clone().flat_map(|(_, (mean, std))| [mean - std, mean + std]))?;
        let mut plot = Plot::new(self.client_axis(), Axis::around("Target", span));
        let radius = if self.shown.len() > 40 { 1.5 } else { 3.0 };
        for (slot, (mean, std)) in moments {
            plot.marks.push(self.bar(slot, mean - std, mean + std, tint(BLUE, 0.3)));
            plot.marks.push(Mark::Disc { center: (slot as f64, mean), radius, color: BLUE });
        }
        let caption = "The partition: the mean of each client's first target, ± one standard deviation.";
        Some(self.partition_figure(caption, plot))
    }

    fn bar(&self, slot: usize, bottom: f64, top: f64, color: Color) -> Mark {
        let half = match self.shown.len() {
            ..3 => 0.2,
            3..=50 => 0.42,
            _ => 0.5,
        };
        Mark::Box { corners: [(slot as f64 - half, top), (slot as f64 + half, bottom)], color }
    }

    /// A bar for each client or, if they are many, a histogram of them all.
    fn spread(&self, title: &str, caption: &str, values: &[f64]) -> Option<Figure> {
        let (low, high) = extent(values.iter().copied())?;
        let finite = values.iter().copied().enumerate().filter(|(_, value)| value.is_finite());
        let is_whole = finite.clone().all(|(_, value)| value.fract() == 0.0);
        let whole = |axis: Axis| if is_whole { axis.whole() } else { axis };
        let name = format!("client-{}", title.to_lowercase());
        if !self.is_sampled() {
            let mut plot = self.plot_of_clients(self.client_axis(), whole(Axis::around(title, (0.0, high))));
            let color = |client| if self.is_attacker(client) { ORANGE } else { BLUE };
            plot.marks.extend(finite.map(|(client, value)| self.bar(client, 0.0, value, color(client))));
            return Some(Figure { name, caption: caption.into(), plot });
        }

        let least = if is_whole { 1.0 } else { high.abs() * 1e-4 };
        let width = round_step(((high - low) / BINS).max(least));
        // A whole number stands in the middle of its bar.
        let start = (low / width).floor() * width - if is_whole { 0.5 } else { 0.0 };
        let bin = |value: f64| (((value - start) / width) as usize).min(BINS as usize + 1);
        let mut bins = vec![0.0; bin(high) + 1];
        let mut attackers = bins.clone();
        for (client, value) in finite {
            bins[bin(value)] += 1.0;
            attackers[bin(value)] += f64::from(self.is_attacker(client));
        }
        let edge = |bin: f64| start + bin * width;
        let x = whole(Axis::linear(title, (edge(-0.45), edge(bins.len() as f64 + 0.45))));
        let y = Axis::around("Clients", (0.0, extent(bins.iter().copied())?.1)).whole();
        let mut plot = self.plot_of_clients(x, y);
        let bar = |bin: usize, clients: f64, color| Mark::Box {
            corners: [(edge(bin as f64 + 0.05), clients), (edge(bin as f64 + 0.95), 0.0)],
            color,
        };
        for (bin, (&clients, &attackers)) in bins.iter().zip(&attackers).enumerate() {
            plot.marks.push(bar(bin, clients, BLUE));
            plot.marks.extend((attackers > 0.0).then(|| bar(bin, attackers, ORANGE)));
        }
        Some(Figure { name, caption: format!("{caption} All {} clients.", count(values.len())), plot })
    }
}
