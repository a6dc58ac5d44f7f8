//! How a model does on each class, and which it takes for which.

use std::cmp::Reverse;

use ndarray::Array2;

use super::page::{Figure, MAX_LISTED, Page};
use super::plot::{Axis, BLUE, Mark, ORANGE, Plot, tint};
use super::scores::{ClassScores, Scores};
use super::table::{Cell, Listing, Row};
use super::units::{count, counted, elided};
use crate::base::Result;

/// A matrix of up to this many classes is written out, and a larger one is drawn.
const MAX_WRITTEN: usize = 32;
/// A drawing has a square for each pair of up to this many classes.
const MAX_DRAWN: usize = 64;
/// Of more, it has this many blocks a side.
const BLOCKS: usize = 40;
/// The pairs of classes that are listed for a matrix which is not written out.
const MISTAKES: usize = 8;
/// Each name of such a pair loses its middle beyond this.
const MAX_PAIRED_LEN: usize = 22;

/// The rows and columns of a confusion matrix that are not all zeros.
pub(super) struct Matrix<'a> {
    pub labels: Vec<&'a str>,
    pub counts: Vec<Vec<u64>>,
}

impl<'a> Matrix<'a> {
    /// Unless the scores have none, or it is too large to write out.
    pub fn of(scores: &'a Scores) -> Option<Self> {
        let (labels, rows) = scores.classes.as_ref().zip(scores.confusion.as_ref())?;
        let mut occurs = vec![false; labels.len()];
        for (class, predicted, _) in cells(rows) {
            occurs[class] = true;
            occurs[predicted] = true;
        }
        let kept = Vec::from_iter((0..labels.len()).filter(|&class| occurs[class]));
        let row = |&class: &usize| kept.iter().map(|&predicted| rows[class][predicted]).collect();
        (1..=MAX_WRITTEN).contains(&kept.len()).then(|| Self {
            labels: kept.iter().map(|&class| labels[class].as_str()).collect(),
            counts: kept.iter().map(row).collect(),
        })
    }

    /// The tint of a cell that holds that share of its row. The root keeps rare mistakes in sight.
    pub fn strength(share: f64) -> f64 {
        0.06 + 0.94 * share.sqrt()
    }
}

/// The true class, the predicted one and the count of each pair that occurs.
fn cells(rows: &[Vec<u64>]) -> impl Iterator<Item = (usize, usize, u64)> {
    let all = rows.iter().enumerate().flat_map(|(class, row)| {
        row.iter().enumerate().map(move |(predicted, &samples)| (class, predicted, samples))
    });
    all.filter(|&(_, _, samples)| samples > 0)
}

/// The classes that occur as a true or a predicted one.
pub(super) fn occurring(scores: &Scores) -> Vec<&ClassScores> {
    scores.per_class.iter().flatten().filter(|class| class.f1.is_some()).collect()
}

pub(super) fn listing(classes: &[&ClassScores]) -> Listing {
    let row = |class: &&ClassScores| {
        let recall = class.recall.filter(|_| class.samples > 0);
        let cells = [
            Cell::Count(class.samples),
            Cell::share(class.precision),
            Cell::share(recall),
            Cell::share(class.f1),
        ];
        Row::new(&class.label, cells)
    };
    Listing::new("Class", &["Samples", "Precision", "Recall", "F1"], classes.iter().map(row).collect())
}

/// The most frequent mistakes, if there is a matrix and it has any.
pub(super) fn mistakes(scores: &Scores) -> Option<Listing> {
    let (labels, rows) = scores.classes.as_ref().zip(scores.confusion.as_ref())?;
    let mut wrong = Vec::from_iter(cells(rows).filter(|(class, predicted, _)| class != predicted));
    wrong.sort_by_key(|&(_, _, samples)| Reverse(samples));
    let row = |&(class, predicted, samples): &(usize, usize, u64)| {
        let [label, taken_for] = [class, predicted].map(|class| elided(&labels[class], MAX_PAIRED_LEN));
        let total: f64 = rows[class].iter().map(|&samples| samples as f64).sum();
        Row::new(
            &format!("{label} → {taken_for}"),
            [Cell::Count(samples), Cell::Share(samples as f64 / total)],
        )
    };
    let rows = Vec::from_iter(wrong.iter().take(MISTAKES).map(row));
    (!rows.is_empty()).then(|| Listing::new("True → predicted", &["Samples", "Of the class"], rows))
}

/// Adds the page's section, unless the targets are values.
pub(super) fn show(page: &mut Page, scores: &Scores) -> Result<()> {
    let mut classes = occurring(scores);
    if classes.is_empty() {
        return Ok(());
    }
    let mut caption =
        "Of the samples taken for a class, precision is the share that are of it. Of those that are \
                       of it, recall is the share that were found."
            .to_owned();
    if Page::folds(classes.len()) {
        let f1 = |class: &ClassScores| class.f1.unwrap_or(0.0);
        classes.sort_by(|a, b| f1(a).total_cmp(&f1(b)));
        caption += " The lowest F1 comes first.";
    }
    if classes.len() > MAX_LISTED {
        caption += &format!(" All {} are in {}.", count(classes.len()), Scores::FILE);
    }
    let absent = scores.per_class.as_ref().map_or(0, Vec::len) - classes.len();
    if absent > 0 {
        let absent = counted(absent, ["class", "classes"]);
        caption += &format!(" Left out, as neither in the test set nor predicted: {absent}.");
    }
    let written = Matrix::of(scores);
    page.heading("Classes");
    page.panels(|page| {
        if let Some(matrix) = &written {
            page.matrix(matrix, "The confusion matrix. A cell's tint grows with its share of its row.");
        } else if let Some(rows) = &scores.confusion {
            page.figure(&drawn_matrix(rows))?;
        }
        page.listing(&listing(&classes), &caption);
        if let Some(mistakes) = mistakes(scores).filter(|_| written.is_none()) {
            page.listing(&mistakes, "The most frequent mistakes.");
        }
        Ok(())
    })
}

fn drawn_matrix(rows: &[Vec<u64>]) -> Figure {
    let classes = rows.len();
    let block = if classes <= MAX_DRAWN { 1 } else { classes.div_ceil(BLOCKS) };
    let side = classes.div_ceil(block);
    let mut blocks: Array2<f64> = Array2::zeros((side, side));
    for (class, predicted, samples) in cells(rows) {
        blocks[[class / block, predicted / block]] += samples as f64;
    }
    let totals = blocks.sum_axis(ndarray::Axis(1));
    let edge = |index: usize| (index * block).min(classes) as f64 - 0.5;
    let axis = |title: &str| Axis::linear(title, (edge(0), edge(side))).whole();
    let mut plot = Plot::new(axis("Predicted class"), axis("True class").reversed());
    for ((y, x), &samples) in blocks.indexed_iter().filter(|&(_, &samples)| samples > 0.0) {
        let color = tint(if x == y { BLUE } else { ORANGE }, Matrix::strength(samples / totals[y]));
        plot.marks.push(Mark::Box { corners: [(edge(x), edge(y)), (edge(x + 1), edge(y + 1))], color });
    }
    let blocks = if block > 1 { format!(", in blocks of {block}") } else { String::new() };
    let caption = format!(
        "The confusion matrix of {} classes, numbered from 0{blocks}. A cell's tint grows with its share of its row.",
        count(classes)
    );
    Figure { name: "confusion".into(), caption, plot }
}
