//! Reads a whole file, unless it is longer than any of its kind. `docs/limits.md` lists the limits.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use crate::base::Size;

/// What is read before the rest gets any memory.
const START_BYTES: u64 = 16;

pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_if(path, limit, |_| true)
}

/// Gives only the file's start, unless `is_wanted` accepts that.
pub(crate) fn read_if(path: &Path, limit: u64, is_wanted: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let check = |len| {
        let refusal = || format!("it is longer than the limit of {}", Size(limit));
        if len > limit { Err(io::Error::new(ErrorKind::FileTooLarge, refusal())) } else { Ok(()) }
    };
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    (&file).take(START_BYTES).read_to_end(&mut bytes)?;
    if is_wanted(&bytes) {
        // A pipe's length is 0, so it is measured as it arrives.
        let len = file.metadata()?.len();
        check(len)?;
        bytes.try_reserve_exact(len.try_into().unwrap_or(usize::MAX))?;
        file.take(limit).read_to_end(&mut bytes)?;
        check(bytes.len() as u64)?;
    }
    Ok(bytes)
}
