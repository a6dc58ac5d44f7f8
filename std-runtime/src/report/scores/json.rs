//! The scores as JSON, and back.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::Scores;
use crate::base::{Error, Result};
use crate::folder::read_json;

/// Enough for the largest matrix and a million clients.
const MAX_BYTES: u64 = 256 << 20;

impl Scores {
    /// The file in which a run keeps its saved model's scores on the test set.
    pub(crate) const FILE: &str = "evaluation.json";

    /// One object, with a line for each class, each client and each row of the matrix.
    pub fn to_json(&self) -> String {
        let mut json = Vec::new();
        let mut serializer = Serializer::with_formatter(&mut json, LineForEachItem::default());
        self.serialize(&mut serializer).expect("all keys are strings, and a vector takes any bytes");
        String::from_utf8_lossy(&json).into_owned() + "\n"
    }

    /// Those in a run's folder. A run without a test set has none, nor has one of release 0.1.
    pub(in crate::report) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(Self::FILE);
        let Some(scores) = read_json::<Self>(&path, MAX_BYTES)? else { return Ok(None) };
        let classes = scores.classes.as_ref().map_or(0, Vec::len);
        let is_square =
            |rows: &Vec<Vec<u64>>| rows.len() == classes && rows.iter().all(|row| row.len() == classes);
        if !scores.confusion.as_ref().is_none_or(is_square) {
            let reason = format!("`confusion` needs a row and a column for each of the {classes} classes");
            return Err(Error::run_file(&path, reason));
        }
        Ok(Some(scores))
    }
}

/// Breaks lines in the outermost object and in its lists, but not within their items.
#[derive(Default)]
struct LineForEachItem {
    depth: usize,
    is_empty: bool,
}

impl LineForEachItem {
    const BROKEN_DEPTH: usize = 2;

    fn open<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &str) -> io::Result<()> {
        self.depth += 1;
        self.is_empty = true;
        out.write_all(bracket.as_bytes())
    }

    fn start_item<W: ?Sized + Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.is_empty = false;
        if !is_first {
            out.write_all(b",")?;
        }
        if self.depth <= Self::BROKEN_DEPTH {
            self.new_line(out)
        } else if is_first {
            Ok(())
        } else {
            out.write_all(b" ")
        }
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &str) -> io::Result<()> {
        let is_broken = self.depth <= Self::BROKEN_DEPTH && !self.is_empty;
        self.depth -= 1;
        self.is_empty = false;
        if is_broken {
            self.new_line(out)?;
        }
        out.write_all(bracket.as_bytes())
    }

    fn new_line<W: ?Sized + Write>(&self, out: &mut W) -> io::Result<()> {
        write!(out, "\n{:1$}", "", 2 * self.depth)
    }
}

impl Formatter for LineForEachItem {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, "[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.start_item(out, is_first)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, "]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, "{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, is_first: bool) -> io::Result<()> {
        self.start_item(out, is_first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, "}")
    }
}
