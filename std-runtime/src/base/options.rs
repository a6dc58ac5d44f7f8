//! Where and how fast a run computes. None of it changes a result.

use std::num::NonZeroUsize;
use std::str::FromStr;

use fedkern::Simd;

use crate::base::{Error, Size};

/// The hardware that a run uses. The default is all cores, at their best SIMD level.
///
/// ```
/// use std::num::NonZeroUsize;
///
/// use fedkern_runtime::{Options, Setup, experiment::Experiment, fedkern::Simd};
///
/// let mut plain = Options::default();
/// (plain.threads, plain.simd) = (NonZeroUsize::MIN, Simd::SCALAR);
///
/// let setup = Setup::new(Experiment::builtin(&[])?)?;
/// let (mut fast, mut slow) = (setup.simulation()?.build()?, setup.simulation()?.options(plain).build()?);
/// fast.step()?;
/// slow.step()?;
/// assert_eq!(fast.weights(), slow.weights());
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The threads that train clients and evaluate.
    pub threads: NonZeroUsize,
    /// The instruction set.
    pub simd: Simd,
    /// The processor.
    pub device: Device,
    /// The client state that a [`Run`](crate::Run) keeps in memory. The rest goes to its folder.
    /// What is left of it keeps the outputs of a frozen prefix, which are otherwise computed again.
    /// The default is half of the memory that is free once the rest of the run has its own.
    pub state_memory: Option<Size>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Self { threads, simd: Simd::best(), device: Device::Cpu, state_memory: None }
    }
}

/// A processor to compute on. As text it is `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Device {
    /// The host.
    #[default]
    #[display("cpu")]
    Cpu,
    /// The NVIDIA GPU of that number.
    #[display("cuda:{_0}")]
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let device = match name {
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => name.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda),
        };
        device.ok_or_else(|| Error::setting("device", format!("must be cpu, cuda or cuda:N, not {name:?}")))
    }
}
