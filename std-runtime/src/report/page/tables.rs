//! The tables of a page.

use super::{Page, escaped};
use crate::report::classes::Matrix;
use crate::report::plot::{BLUE, Color, ORANGE, tint};
use crate::report::table::{Cell, Column, Listing, Row};
use crate::report::units::{count, elided, percent};

/// A listing of up to this many rows is shown whole.
const MAX_UNFOLDED: usize = 30;
/// Of a longer one these are shown, and the others once the reader asks.
const FIRST_ROWS: usize = 12;
/// No listing has more, so that no run makes a large page.
pub(in crate::report) const MAX_LISTED: usize = 1000;
/// A class's name at the edge of a matrix loses its middle beyond this.
const MAX_EDGE_LEN: usize = 16;
/// If any name is longer, those above a matrix stand upright.
const MAX_LEVEL_LEN: usize = 3;
/// On a stronger tint, white text reads better than black.
const DARK_TINT: f64 = 0.75;

impl Page {
    pub fn table(&mut self, columns: &[Column]) {
        let class = |column: &Column| if column.is_numeric { " class=\"number\"" } else { "" };
        self.html += "<div class=\"table\"><table>\n<tr>\n";
        columns.iter().for_each(|column| self.element("th", class(column), &column.title));
        for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
            self.html += "</tr>\n<tr>\n";
            columns.iter().for_each(|column| self.element("td", class(column), &column.cells[row]));
        }
        self.html += "</tr>\n</table></div>\n";
    }

    /// Whether a listing of so many rows shows only its first at once.
    pub fn folds(rows: usize) -> bool {
        rows > MAX_UNFOLDED
    }

    /// Each share has a bar under it.
    pub fn listing(&mut self, listing: &Listing, caption: &str) {
        let rows = &listing.rows[..listing.rows.len().min(MAX_LISTED)];
        let (first, others) = rows.split_at(if Self::folds(rows.len()) { FIRST_ROWS } else { rows.len() });
        self.html += "<figure class=\"listing\">\n";
        self.rows(listing, first);
        if !others.is_empty() {
            self.html += "<details>\n";
            self.element("summary", "", &format!("{} more", count(others.len())));
            self.rows(listing, others);
            self.html += "</details>\n";
        }
        self.element("figcaption", "", caption);
        self.html += "</figure>\n";
    }

    fn rows(&mut self, listing: &Listing, rows: &[Row]) {
        self.html += "<div class=\"table\"><table>\n<tr>\n";
        self.element("th", "", listing.subject);
        listing.titles.iter().for_each(|title| self.element("th", "", title));
        self.html += "</tr>\n";
        for Row { name, cells, is_marked } in rows {
            let class = if *is_marked { " class=\"marked\"" } else { "" };
            self.html += &format!("<tr{class}><td>{}</td>", escaped(name));
            for cell in cells {
                self.html += &match cell {
                    Cell::Share(share) => {
                        format!("<td style=\"--share:{:.0}%\">{cell}</td>", 100.0 * share.clamp(0.0, 1.0))
                    }
                    _ => format!("<td>{cell}</td>"),
                };
            }
            self.html += "</tr>\n";
        }
        self.html += "</table></div>\n";
    }

    /// Each count on a tint that grows with its share of its row: blue where that is right, and else orange.
    pub fn matrix(&mut self, matrix: &Matrix, caption: &str) {
        let is_level = matrix.labels.iter().all(|label| label.chars().count() <= MAX_LEVEL_LEN);
        let class = if is_level { "matrix" } else { "matrix upright" };
        let edge = |label: &str| escaped(&elided(label, MAX_EDGE_LEN)).into_owned();
        let side = matrix.labels.len();
        self.html += &format!(
            "<figure class=\"{class}\" style=\"--side:{side}\">\n<div class=\"table\"><table>\n\
             <tr class=\"axes\"><td rowspan=\"2\">True</td><td colspan=\"{side}\">Predicted</td></tr>\n<tr>"
        );
        for label in &matrix.labels {
            self.html += &format!("<th scope=\"col\"><span>{}</span></th>", edge(label));
        }
        self.html += "</tr>\n";
        for (class, (label, counts)) in matrix.labels.iter().zip(&matrix.counts).enumerate() {
            self.html += &format!("<tr><th scope=\"row\">{}</th>", edge(label));
            let total: f64 = counts.iter().map(|&samples| samples as f64).sum();
            for (predicted, &samples) in counts.iter().enumerate() {
                self.html += &matrix_cell(samples, total, if class == predicted { BLUE } else { ORANGE });
            }
            self.html += "</tr>\n";
        }
        self.html += "</table></div>\n";
        self.element("figcaption", "", caption);
        self.html += "</figure>\n";
    }
}

fn matrix_cell(samples: u64, total: f64, color: Color) -> String {
    if samples == 0 {
        return "<td>0</td>".into();
    }
    let share = samples as f64 / total;
    let strength = Matrix::strength(share);
    let Color(red, green, blue) = tint(color, strength);
    let ink = if strength > DARK_TINT { "#fff" } else { "#22262b" };
    let style = format!("background:#{red:02x}{green:02x}{blue:02x};color:{ink}");
    format!("<td style=\"{style}\" title=\"{}\">{samples}</td>", percent(share))
}
