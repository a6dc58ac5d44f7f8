//! What can go wrong.

use cudarc::driver::DriverError;

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a GPU cannot be used, or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum Error {
    /// The machine has no NVIDIA driver.
    #[error("no NVIDIA driver is installed")]
    NoDriver,
    /// The driver is for CUDA `major`.`minor`, which is too old.
    #[error("the NVIDIA driver is for CUDA {major}.{minor}, and 11.2 is needed")]
    OldDriver { major: i32, minor: i32 },
    /// There is no GPU `ordinal` among the `count` that the driver sees.
    #[error("there is no GPU {ordinal}: the driver sees {count}")]
    NoDevice { ordinal: usize, count: usize },
    /// The card of that `name` has compute capability `major`.`minor`, which is too old.
    #[error("the {name} has compute capability {major}.{minor}, and 7.5 is needed")]
    OldDevice { name: String, major: i32, minor: i32 },
    /// The bytes `needed` for `what` are more than the `free` ones, of that `total`.
    #[error("out of GPU memory for {what}: {needed} bytes are needed, and {free} of {total} are free")]
    OutOfMemory { what: &'static str, needed: usize, free: usize, total: usize },
    /// The `size` of `what` is past the `limit`.
    #[error("{what} would be {size}, and the GPU's limit is {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    /// There is no PTX for `what`.
    #[error("{what} does not run on the GPU")]
    Unsupported { what: String },
    /// The `kernel` of that name disagreed with the CPU when the `card` was opened. `driver` is the driver's CUDA
    /// version, as 1000 × major + 10 × minor.
    #[error("kernel {kernel} gave a wrong result on {card}, driver {driver}")]
    WrongResult { kernel: &'static str, card: String, driver: i32 },
    /// The driver failed, with that `message`.
    #[error("the driver failed: {message}")]
    Driver { message: String },
    /// The kernel refused the model, the settings or a label.
    #[error(transparent)]
    Kernel(#[from] fedkern::Error),
}

/// Keeps cudarc out of the public interface.
pub(crate) fn driver(error: DriverError) -> Error {
    let text = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
    Error::Driver { message: format!("{text} ({:?})", error.0) }
}

pub(crate) fn check_length(what: &'static str, expected: usize, given: usize) -> Result<()> {
    if expected == given { Ok(()) } else { Err(fedkern::Error::Length { what, expected, given }.into()) }
}

pub(crate) fn check_size(what: &'static str, size: usize, limit: usize) -> Result<()> {
    if size <= limit { Ok(()) } else { Err(Error::TooLarge { what, size, limit }) }
}

pub(crate) fn check_index(index: usize, len: usize) -> Result<()> {
    if index < len {
        Ok(())
    } else {
        Err(fedkern::Error::Boundaries { from: index, to: index + 1, len }.into())
    }
}

pub(crate) fn out_of_order(rule: &'static str) -> Error {
    fedkern::Error::Order { rule }.into()
}
