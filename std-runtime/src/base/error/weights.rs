//! What can be wrong with weights.

use std::io;
use std::path::PathBuf;

/// Why weights cannot be read, or do not fit a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum WeightsError {
    /// The file at `path` could not be read, with that `cause`.
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    /// The file at `path` has the fault `cause`.
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<WeightsError> },
    /// The bytes are in no format that fedkern reads.
    #[error(
        "not safetensors, MXNet .params or a shim's bytes; \
         from PyTorch, save with `safetensors.torch.save_file(model.state_dict(), path)`"
    )]
    UnknownFormat,
    /// The bytes start as that `format`, but are not one, for that `reason`.
    #[error("damaged {format}: {reason}")]
    Damaged { format: &'static str, reason: String },
    /// The tensor `name` holds the type `found`, which is no float.
    #[error("tensor `{name}` holds {found}; only f32, f64, f16 and bf16 can be weights")]
    ElementType { name: String, found: String },
    /// The tensor `name` has that `storage`, and is not dense.
    #[error("tensor `{name}` has {storage} storage; only dense tensors can be weights")]
    Sparse { name: String, storage: String },
    /// Two tensors have that `name`.
    #[error("the name `{name}` is taken")]
    NameTaken { name: String },
    /// There is no tensor `name`, of the `expected` shape. The `spare` ones have no place in the model.
    #[error("the model needs tensor `{name}` of shape {expected:?}, which is missing{}", spare_names(spare))]
    Missing { name: String, expected: Vec<usize>, spare: Vec<String> },
    /// The model has no place for the tensor `name`, of the shape `found`.
    #[error("the model has no place for tensor `{name}` of shape {found:?}")]
    Extra { name: String, found: Vec<usize> },
    /// The tensor `name` has the shape `found`, and not the `expected` one.
    #[error("tensor `{name}` has shape {found:?}, but the model needs {expected:?}")]
    Shape { name: String, expected: Vec<usize>, found: Vec<usize> },
    /// Element `index` of the tensor `name` has a `value` that is not finite.
    #[error("tensor `{name}` has {value} at element {index}; weights must be finite as f32")]
    NotFinite { name: String, index: usize, value: f32 },
    /// The `found` values are not as many as the `shape` of the tensor `name` takes.
    #[error("{found} values do not make a tensor `{name}` of shape {shape:?}")]
    Length { name: String, shape: Vec<usize>, found: usize },
    /// A flat vector has `count` values more than its tensors take.
    #[error("{count} values are left over after the last tensor")]
    LeftOver { count: usize },
}

/// A missing tensor is most often there under another name.
fn spare_names(spare: &[String]) -> String {
    const SHOWN: usize = 4;
    match spare.len() {
        0 => String::new(),
        1..=SHOWN => format!("; not matched: `{}`", spare.join("`, `")),
        all => format!("{} and {} more", spare_names(&spare[..SHOWN]), all - SHOWN),
    }
}
