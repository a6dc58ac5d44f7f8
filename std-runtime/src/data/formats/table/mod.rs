//! Tables in text, as people, their spreadsheets and their loggers save them.

mod cells;
mod columns;
mod layout;
mod list;
mod matrix;
mod names;
mod number;
mod roles;
mod rows;
mod text;

use std::path::Path;

use super::Request;
use super::input::Input;
use crate::data::findings::Findings;
use crate::data::samples::{Samples, Start};
use crate::data::{BadRows, DataError, Result};
use cells::Cells;
use columns::Columns;
pub(in crate::data) use columns::is_same_column;
use layout::Layout;
pub(super) use list::List;
pub use matrix::read_matrix;
use roles::{Roles, expected_names};
pub(crate) use rows::Dialect;
use rows::{Row, Rows, SAMPLE_ROWS};
use text::Text;
pub(crate) use text::decode as decode_text;
pub(super) use text::encoding_of;

pub(super) fn read(input: Input, path: &Path, request: &Request, findings: &mut Findings) -> Result<Samples> {
    let file = &input.place.clone();
    let mut text = Text::open(input, path)?;
    let mut piece = text.piece(2 * SAMPLE_ROWS)?;
    let layout = find_layout(&piece, file, request, findings)?;
    let columns = Columns::new(layout.header.as_deref(), layout.width, file);
    let roles = Roles::new(&columns, request, findings)?;
    let cells = Cells::with_room_for(&text, request, &columns, &roles)?;

    let mut body = Body {
        layout: &layout,
        request,
        file,
        cells,
        comments: None,
        after_blank: None,
        first_refusal: None,
    };
    let (mut lines, mut is_after_blank) = (0, false);
    while !piece.is_empty() {
        let mut rows = Rows::below(&piece, layout.dialect, lines, is_after_blank);
        body.read(&mut rows, findings)?;
        (lines, is_after_blank) = rows.end();
        piece = text.piece(1)?;
    }
    body.finish(findings)
}

/// Finds the layout in the `top` of a file, and tells what it had to assume.
fn find_layout(top: &str, file: &str, request: &Request, findings: &mut Findings) -> Result<Layout> {
    let expected = expected_names(request);
    let expected = Vec::from_iter(expected.iter().map(String::as_str));
    let may_be_all_words = !request.source.categorical.is_empty();
    let layout = Layout::sniff(top, &expected, may_be_all_words);
    // A logger's lost bytes may be zeros too, but those lie among rows.
    let top_lines = layout.as_ref().map_or(usize::MAX, |layout| layout.first_line as usize);
    if request.source.bad_rows == BadRows::Error
        && top.lines().take(top_lines).any(|line| line.contains('\0'))
    {
        return Err(text::not_text(file));
    }
    let Some(layout) = layout else {
        if top.lines().nth(SAMPLE_ROWS).is_none() {
            return Err(DataError::Empty { place: file.into(), what: "rows with numbers" });
        }
        let problem = format!("has no rows with numbers in its first {SAMPLE_ROWS} lines");
        return Err(DataError::format(file, problem));
    };
    if let Some(line) = layout.stray_row {
        let header = layout.first_line - 1;
        let problem = format!(
            "this looks like data, but the header is on line {header}; move the header up, or put `# ` before a title"
        );
        return Err(DataError::format(format!("{file}, line {line}"), problem));
    }
    if let Some(line) = layout.last_title {
        findings.note(file, format!("skipped the text above the table, up to line {line}"));
    }
    if layout.header.is_none() {
        findings.note(file, format!("found no header, so line {} is read as data", layout.first_line));
    }
    if layout.starts_with_positions {
        findings.note(file, "if 0, 1, 2, … are its columns' names, choose one in quotes: data.label = \"2\"");
    }
    Ok(layout)
}

/// The rows below a header: data, comments, the header again, and what is cut or garbled.
struct Body<'a> {
    layout: &'a Layout,
    request: &'a Request<'a>,
    file: &'a str,
    cells: Cells<'a>,
    /// The line of the first, and how many there are.
    comments: Option<(u32, usize)>,
    /// The line of the first row that goes on with a recording after a blank line.
    after_blank: Option<u32>,
    /// Why the first row that was skipped is bad.
    first_refusal: Option<DataError>,
}

impl Body<'_> {
    fn read(&mut self, rows: &mut Rows, findings: &mut Findings) -> Result<()> {
        let ends_at_blank_lines = self.request.source.ends_at_blank_lines();
        let mut row = Row::default();
        while rows.advance(&mut row) {
            if row.line < self.layout.first_line {
                continue;
            }
            if row.follows_blank && ends_at_blank_lines {
                self.cells.next_start = Start::Recording;
            }
            if self.layout.is_repeated(&row) {
                self.cells.next_start = Start::Recording;
            } else if row.is_comment() && !row.open_quote {
                self.comments.get_or_insert((row.line, 0)).1 += 1;
            } else if let Err(refusal) = self.cells.check(&row, findings) {
                self.skip(&row, refusal, findings)?;
                rows.retry_below(&row);
            } else {
                if row.follows_blank && self.cells.next_start == Start::Continues {
                    self.after_blank.get_or_insert(row.line);
                }
                self.cells.push(&row, findings)?;
            }
        }
        Ok(())
    }

    /// Leaves out a bad row, if that is asked for.
    fn skip(&mut self, row: &Row, refusal: DataError, findings: &mut Findings) -> Result<()> {
        if self.layout.is_other_header(row) {
            let problem = "this is the header again, with other columns or in another order; give its rows a file of their own";
            return Err(DataError::format(format!("{}, line {}", self.file, row.line), problem));
        }
        if self.request.source.bad_rows == BadRows::Error {
            return Err(refusal);
        }
        self.first_refusal.get_or_insert(refusal);
        self.cells.skip();
        findings.bad_row(self.file, row.line);
        Ok(())
    }

    fn finish(self, findings: &mut Findings) -> Result<Samples> {
        // Such rows are no accident. A column of text, say, would make every row a bad one.
        let origin = &self.cells.origin;
        if let Some(refusal) = self.first_refusal.filter(|_| origin.skipped.len() > origin.lines.len().max(1))
        {
            let problem = format!(
                "{} of its rows are bad, which is too many for data.bad_rows to skip. The first is at {refusal}",
                origin.skipped.len()
            );
            return Err(DataError::format(self.file, problem));
        }
        if let Some((first, count)) = self.comments {
            findings.note(
                self.file,
                format!("skipped the comments among the rows, {count} in all, from line {first}"),
            );
        }
        if let Some(line) = self.after_blank.filter(|_| self.request.source.window.is_some()) {
            let advice = "with data.recording = \"blank_lines\" they end there";
            findings
                .note(self.file, format!("windows may span its blank rows, as above line {line}; {advice}"));
        }
        self.cells.finish(self.layout.dialect.separator, findings)
    }
}
