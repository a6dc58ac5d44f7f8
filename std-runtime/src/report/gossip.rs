//! Pictures of `nodes.csv` and `contacts.csv`.

use std::f64::consts::TAU;
use std::path::Path;

use ndarray::Array2;

use super::curves::{Measure, Step, band, loss_axis, mean_line};
use super::page::Figure;
use super::plot::{Axis, BLUE, INK, Mark, Plot, Point, WHITE, color, tint};
use super::units::{count, extent};
use crate::base::Result;
use crate::folder::table::Table;
use crate::folder::{CONTACTS_FILE, NODES_FILE};

/// The nodes that get a colour each.
const MAX_COLORED: usize = 10;
/// The nodes that get a line, and a place in the graph, each.
const MAX_DRAWN: usize = 32;

/// Nothing, unless the folder has gossip's files.
pub(super) fn figures(folder: &Path, nodes: usize) -> Result<Vec<Figure>> {
    let losses = folder.join(NODES_FILE);
    let contacts = folder.join(CONTACTS_FILE);
    let mut figures = Vec::new();
    if losses.exists() {
        for (measure, column) in [(Measure::TrainLoss, "train_loss"), (Measure::TestLoss, "test_loss")] {
            figures.extend(loss_figure(measure, node_losses(&losses, column, nodes)?));
        }
    }
    if contacts.exists() {
        let pairs = read_contacts(&contacts, nodes)?;
        figures.push(if nodes <= MAX_DRAWN { graph(&pairs, nodes) } else { matrix(&pairs, nodes) });
    }
    Ok(figures)
}

fn node(table: &Table, column: usize, nodes: usize) -> Result<usize> {
    match table.count(column)? as usize {
        node if node < nodes => Ok(node),
        node => Err(table.refusal(format_args!("there is no client {node}"))),
    }
}

/// Each node's curve, or none if they are too many, and the spread of all in each round.
fn node_losses(path: &Path, column: &str, nodes: usize) -> Result<(Vec<Vec<Point>>, Vec<Step>)> {
    let mut table = Table::open(path)?;
    let [round, client, loss] = table.columns(["round", "client", column])?;
    let mut lines = vec![Vec::new(); if nodes <= MAX_DRAWN { nodes } else { 0 }];
    let mut steps = Vec::new();
    let mut current = 0.0;
    let mut losses = Vec::new();
    while table.next_row()? {
        let Some(loss) = table.number(loss)? else { continue };
        let round = f64::from(table.count(round)?);
        if round != current && !losses.is_empty() {
            steps.push(Step::new(current, &losses));
            losses.clear();
        }
        current = round;
        losses.push(loss);
        if let Some(line) = lines.get_mut(node(&table, client, nodes)?) {
            line.push((round, loss));
        }
    }
    steps.extend((!losses.is_empty()).then(|| Step::new(current, &losses)));
    Ok((lines, steps))
}

fn loss_figure(measure: Measure, (lines, steps): (Vec<Vec<Point>>, Vec<Step>)) -> Option<Figure> {
    let name = measure.name();
    let y = loss_axis(name, extent(steps.iter().flat_map(|step| [step.low, step.high]))?);
    let mut plot = Plot::new(Axis::linear("Round", (0.0, steps.last()?.x)).whole(), y);
    if (1..=MAX_COLORED).contains(&lines.len()) {
        for (node, points) in lines.into_iter().enumerate() {
            plot.marks.push(Mark::Line { points, color: color(node), width: 1.0 });
            plot.legend.push((format!("node {node}"), color(node)));
        }
    } else {
        let faint = tint(BLUE, 0.35);
        plot.legend.push((if lines.is_empty() { "lowest to highest" } else { "each node" }.into(), faint));
        plot.marks.extend(lines.is_empty().then(|| band(&steps, BLUE)));
        plot.marks.extend(lines.into_iter().map(|points| Mark::Line { points, color: faint, width: 0.75 }));
        plot.marks.push(mean_line(&steps, INK));
        plot.legend.push(("mean".into(), INK));
    }
    let caption = format!("{name} of each node's own model.");
    Some(Figure { name: format!("node {name}").to_lowercase().replace(' ', "-"), caption, plot })
}

/// The pairs that met, from the rarest to the most frequent.
fn read_contacts(path: &Path, nodes: usize) -> Result<Vec<([usize; 2], usize)>> {
    let mut table = Table::open(path)?;
    let mut pairs = Vec::new();
    let [a, b, contacts] = table.columns(["a", "b", "contacts"])?;
    while table.next_row()? {
        pairs.push(([node(&table, a, nodes)?, node(&table, b, nodes)?], table.count(contacts)? as usize));
    }
    pairs.retain(|&(_, contacts)| contacts > 0);
    pairs.sort_by_key(|&(_, contacts)| contacts);
    Ok(pairs)
}

fn graph(pairs: &[([usize; 2], usize)], nodes: usize) -> Figure {
    let place = |node: usize| (TAU * node as f64 / nodes as f64).sin_cos();
    let axis = || Axis::linear("", (-1.12, 1.12));
    let mut plot = Plot { is_diagram: true, ..Plot::new(axis(), axis()) };
    let most = pairs.last().map_or(0, |&(_, contacts)| contacts);
    for &(pair, contacts) in pairs {
        let share = contacts as f64 / most as f64;
        let color = tint(BLUE, 0.2 + 0.7 * share);
        plot.marks.push(Mark::Line { points: pair.map(place).into(), color, width: 0.5 + 3.0 * share });
    }
    for node in 0..nodes {
        plot.marks.push(Mark::Disc { center: place(node), radius: 11.0, color: INK });
        plot.marks.push(Mark::Text { center: place(node), text: node.to_string(), color: WHITE });
    }
    let caption =
        format!("Who met whom. A line's weight grows with the pair's contacts, up to {}.", count(most));
    Figure { name: "contacts".into(), caption, plot }
}

/// Contacts between blocks of nodes.
fn matrix(pairs: &[([usize; 2], usize)], nodes: usize) -> Figure {
    let block = nodes.div_ceil(MAX_DRAWN);
    let mut cells: Array2<usize> = Array2::zeros((MAX_DRAWN, MAX_DRAWN));
    for &([a, b], contacts) in pairs {
        cells[[a / block, b / block]] += contacts;
        cells[[b / block, a / block]] = cells[[a / block, b / block]];
    }
    let most = cells.iter().copied().max().unwrap_or(0);
    let axis = || Axis::linear("Node", (0.0, nodes as f64)).whole();
    let edge = |index: usize| (index * block) as f64;
    let mut plot = Plot::new(axis(), axis());
    for ((x, y), &contacts) in cells.indexed_iter().filter(|&(_, &contacts)| contacts > 0) {
        let color = tint(BLUE, 0.15 + 0.85 * contacts as f64 / most as f64);
        plot.marks.push(Mark::Box { corners: [(edge(x), edge(y + 1)), (edge(x + 1), edge(y))], color });
    }
    let caption =
        format!("Who met whom, in blocks of {block} nodes. The darkest has {} contacts.", count(most));
    Figure { name: "contacts".into(), caption, plot }
}
