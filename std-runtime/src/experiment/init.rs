//! `model.init`: starting weights for the experiment's own layers.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result, listed};
use crate::data::{Data, are_other_columns, are_same_names};
use crate::model::surgery::{self, NewHead};
use crate::model::weights::Tensors;
use crate::model::{Network, SavedModel, import};

/// A file of weights that has been loaded.
pub(super) struct Init {
    path: PathBuf,
    /// The whole model in it, if fedkern saved it. Its classes are gone if its last layer is.
    saved: Option<SavedModel>,
    notes: Vec<String>,
}

impl Init {
    /// Gives `network` the file's weights, but for those of a new `head`.
    pub fn load(path: &Path, network: &mut Network, head: Option<&NewHead>) -> Result<Self> {
        let mut tensors = read(path)?;
        let mut notes = Vec::new();
        if let Some(prefix) = tensors.drop_prefix(&network.tensor_shapes()) {
            notes.push(format!("dropped the prefix {prefix:?} from every name in {}", path.display()));
        }
        // Other programs write metadata too, so a file that does not open as a model is no fault.
        let mut saved = if tensors.metadata().is_empty() { None } else { SavedModel::open(path).ok() };
        surgery::load(network, tensors, head).map_err(|cause| refusal(path, cause))?;
        notes.extend(SavedModel::doubts(path, saved.as_ref().map_or(network, |saved| &saved.network))?);
        if let Some(saved) = saved.as_mut().filter(|_| head.is_some()) {
            saved.classes.clear();
        }
        Ok(Self { path: path.into(), saved, notes })
    }

    /// What the user should know, such as where `data` means something else than it did to the saved model.
    pub fn notes(&self, data: &Data) -> Vec<String> {
        let conflicts = self.saved.iter().flat_map(|saved| conflicts(saved, data));
        let conflicts = conflicts.map(|conflict| {
            format!(
                "only the weights of {} are taken, but they were trained with {conflict}; give the file as \
                 `model.from` to keep that",
                self.path.display()
            )
        });
        self.notes.iter().cloned().chain(conflicts).map(|note| format!("`model.init`: {note}")).collect()
    }
}

fn read(path: &Path) -> Result<Tensors> {
    let advice = "give it as `model.from`, in place of `layers` and `init`";
    let is_foreign = || matches!(import::open(path, None), Ok(Some(_)) | Err(Error::Import { .. }));
    match Tensors::read(path) {
        Ok(tensors) if tensors.trunk().is_some() => {
            Err(refusal(path, format!("it has an int8 trunk, which no layers describe; {advice}")))
        }
        Err(_) if is_foreign() => Err(refusal(path, format!("it is a whole TFLite or ONNX model; {advice}"))),
        tensors => Ok(tensors?),
    }
}

fn conflicts(saved: &SavedModel, data: &Data) -> Vec<String> {
    let mut conflicts = Vec::new();
    if !saved.classes.is_empty() && !are_same_names(&saved.classes, &data.classes) {
        conflicts.push(format!(
            "the classes {} in place of {}",
            listed(&saved.classes),
            listed(&data.classes)
        ));
    }
    if are_other_columns(&data.columns, &saved.columns) {
        conflicts.push(format!(
            "the columns {} in place of {}",
            listed(&saved.columns),
            listed(&data.columns)
        ));
    }
    if *saved.network.scaling() != data.scaling {
        conflicts.push("another scaling".into());
    }
    conflicts
}

fn refusal(path: &Path, cause: impl Display) -> Error {
    Error::setting("model.init", format!("{}: {cause}", path.display()))
}
