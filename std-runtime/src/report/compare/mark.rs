//! `sweep.json`, which a sweep leaves in each run's folder for later comparisons.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::{Result, disk};
use crate::folder::read_json;

const MAX_BYTES: u64 = 1 << 20;

/// A run's place in its sweep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SweepMark {
    /// It orders the runs of a sweep's folder.
    pub number: u64,
    /// The name of its case, if the sweep had cases.
    pub case: Option<String>,
    /// Its `KEY=VALUE` on each other axis.
    pub over: Vec<String>,
    /// The folder beside it that was trained in its place, if it is the same run as that one.
    pub copy_of: Option<String>,
}

impl SweepMark {
    pub const FILE: &str = "sweep.json";

    pub fn is_in(folder: &Path) -> bool {
        folder.join(Self::FILE).is_file()
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        read_json(&folder.join(Self::FILE), MAX_BYTES)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        disk::replace(&folder.join(Self::FILE), format!("{:#}\n", serde_json::json!(self)).as_bytes())
    }
}
