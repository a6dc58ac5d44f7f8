//! The scores as people read them in a terminal.

use std::fmt::{self, Display, Formatter};

use super::Scores;
use crate::report::classes::{self, Matrix};
use crate::report::ranking::Ranking;
use crate::report::table::{Cell, Column, aligned};
use crate::report::units::elided;

/// A class's name at the left of the matrix loses its middle beyond this.
const MAX_LABEL_LEN: usize = 24;
/// If the matrix would be wider than this with names above it, numbers stand there.
const MAX_MATRIX_WIDTH: usize = 100;

/// A summary, the matrix or else its most frequent mistakes, the classes, and the clients from the worst on.
impl Display for Scores {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let figures = [
            ("samples", Cell::Count(self.samples)),
            ("loss", Cell::Number(self.loss.unwrap_or(f64::NAN))),
            ("accuracy", Cell::share(self.accuracy)),
            ("macro F1", Cell::share(self.macro_f1)),
            ("MAE", Cell::number(self.mae)),
            ("worst tenth", Cell::share(self.worst_tenth_accuracy)),
        ];
        for (name, figure) in figures.into_iter().filter(|(_, figure)| !matches!(figure, Cell::Empty)) {
            writeln!(f, "{name:<12} {figure}")?;
        }
        if let Some(matrix) = Matrix::of(self) {
            write!(f, "\n{}", matrix_text(&matrix))?;
        } else if let Some(mistakes) = classes::mistakes(self) {
            write!(f, "\n{}", mistakes.to_text(""))?;
        }
        let classes = classes::occurring(self);
        if !classes.is_empty() {
            write!(f, "\n{}", classes::listing(&classes).to_text(""))?;
        }
        if !self.clients.is_empty() {
            write!(f, "\n{}", Ranking::of(&self.clients).listing().to_text("worst tenth"))?;
        }
        Ok(())
    }
}

fn matrix_text(matrix: &Matrix) -> String {
    let labels = Vec::from_iter(matrix.labels.iter().map(|label| elided(label, MAX_LABEL_LEN)));
    let numbers = Vec::from_iter((1..=labels.len()).map(|number| format!("({number})")));
    let width = |titles: &[String]| titles.iter().map(|title| title.chars().count() + 2).sum::<usize>();
    let (left, above) = if width(&labels) <= width(&numbers).max(MAX_MATRIX_WIDTH - MAX_LABEL_LEN) {
        (labels.clone(), labels)
    } else {
        (numbers.iter().zip(labels).map(|(number, label)| format!("{number} {label}")).collect(), numbers)
    };
    let mut columns = vec![Column { title: "true \\ predicted".into(), cells: left, is_numeric: false }];
    for (predicted, title) in above.into_iter().enumerate() {
        let cells = matrix.counts.iter().map(|row| row[predicted].to_string()).collect();
        columns.push(Column { title, cells, is_numeric: true });
    }
    aligned(&columns)
}
