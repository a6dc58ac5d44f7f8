//! The boundary with the driver: a device, its memory, and launches.
//!
//! Everything goes through the device's default stream, so copies and launches run in the order of their calls.

mod graph;
mod launch;
mod memory;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys::{CUdevice_attribute, CUresult, cuDriverGetVersion, is_culib_present};
use cudarc::driver::{CudaContext, CudaStream};
pub(crate) use graph::Graph;
use launch::Kernels;
pub(crate) use launch::{Argument, Launch, section_of};
pub(crate) use memory::{Buffer, Pointer};

use crate::error::{Error, Result, driver};
use crate::self_check;

/// The most elements that a kernel indexes, in its 32 bits. It is also the most blocks along a grid's x axis.
pub(crate) const MOST_ELEMENTS: usize = i32::MAX as usize;
/// Clients lie along a grid's y axis, which ends here.
pub(crate) const MOST_CLIENTS: usize = 65_535;

/// cudarc asks every device about its memory pools, which came with CUDA 11.2.
const OLDEST_DRIVER: i32 = 11_020;
/// It calls the graph functions of CUDA 12.
const OLDEST_DRIVER_WITH_GRAPHS: i32 = 12_000;
/// A card that drives a display ends a launch after two seconds or more. This many resident passes should take well under one.
const PASSES_UNDER_A_WATCHDOG: usize = 500;

/// An NVIDIA GPU, with fedkern's PTX loaded and checked. Clones share it.
#[derive(Clone, Debug)]
pub struct Gpu {
    card: Arc<Card>,
    pub(crate) choices: Choices,
}

#[derive(Debug)]
struct Card {
    stream: Arc<CudaStream>,
    name: String,
    driver: i32,
    multiprocessors: usize,
    kernels: Kernels,
    launches: AtomicU64,
}

/// Which paths a GPU takes. All give the same bits.
#[derive(Clone, Copy, Debug)]
pub struct Choices {
    /// The shared memory that a block may take. With none, no turn is resident.
    pub shared_bytes: usize,
    /// The most resident passes, one after another, in a launch that has more than one step.
    pub passes_at_once: usize,
    /// Whether a step's launches are recorded, and replayed as one.
    pub graphs: bool,
    /// The product to use wherever it can run, in place of the fastest.
    pub product: Option<&'static str>,
}

impl Gpu {
    /// Opens the GPU of that number, and has the driver assemble the PTX for it. Then it runs each kernel on a small
    /// case, and fails with [`Error::WrongResult`] unless the CPU gives the same bits.
    pub fn open(ordinal: usize) -> Result<Self> {
        let gpu = Self::open_unchecked(ordinal)?;
        if let Some(kernel) = self_check::first_wrong_kernel(&gpu)? {
            return Err(Error::WrongResult { kernel, card: gpu.card.name.clone(), driver: gpu.card.driver });
        }
        gpu.card.launches.store(0, Ordering::Relaxed);
        Ok(gpu)
    }

    /// The same without the self-check.
    #[doc(hidden)] // For the tests, which must notice a fault by themselves.
    pub fn open_unchecked(ordinal: usize) -> Result<Self> {
        check_presence(ordinal)?;
        let version = driver_version()?;
        let context = CudaContext::new(ordinal).map_err(driver)?;
        // SAFETY: the events only order several streams, and this context never gets a second one.
        unsafe { context.disable_event_tracking() };
        let name = context.name().map_err(driver)?;
        let (major, minor) = context.compute_capability().map_err(driver)?;
        if (major, minor) < (7, 5) {
            return Err(Error::OldDevice { name, major, minor });
        }

        let ask = |attribute| context.attribute(attribute).map(|value| value as usize).map_err(driver);
        let shared_bytes = ask(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let has_watchdog = ask(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0;
        let choices = Choices {
            shared_bytes,
            passes_at_once: if has_watchdog { PASSES_UNDER_A_WATCHDOG } else { usize::MAX },
            graphs: version >= OLDEST_DRIVER_WITH_GRAPHS,
            product: None,
        };
        let card = Card {
            stream: context.default_stream(),
            name,
            driver: version,
            multiprocessors: ask(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            kernels: Kernels::load(&context, shared_bytes)?,
            launches: AtomicU64::new(0),
        };
        Ok(Self { card: Arc::new(card), choices })
    }

    /// The same card, with other choices. Those must stay within what the card and its driver can do.
    #[doc(hidden)] // For tests, which take each path in turn.
    pub fn choosing(&self, change: impl FnOnce(&mut Choices)) -> Self {
        let mut gpu = self.clone();
        change(&mut gpu.choices);
        gpu
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.card.name
    }

    /// How many kernels it and its clones have launched, those in a graph included.
    pub fn launches(&self) -> u64 {
        self.card.launches.load(Ordering::Relaxed)
    }

    pub(crate) fn multiprocessors(&self) -> usize {
        self.card.multiprocessors
    }

    /// Makes its context the calling thread's, as every call of the driver needs.
    fn bind(&self) -> Result<()> {
        self.card.stream.context().bind_to_thread().map_err(driver)
    }
}

fn check_presence(ordinal: usize) -> Result<()> {
    // SAFETY: this loads NVIDIA's library, whose start-up code is trusted. cudarc would panic without it.
    if !unsafe { is_culib_present() } {
        return Err(Error::NoDriver);
    }
    let count = match CudaContext::device_count() {
        Err(error) if error.0 == CUresult::CUDA_ERROR_NO_DEVICE => 0,
        Err(error) if error.0 == CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(Error::NoDriver),
        count => count.map_err(driver)? as usize,
    };
    if ordinal < count { Ok(()) } else { Err(Error::NoDevice { ordinal, count }) }
}

/// The driver's CUDA version, as 1000 × major + 10 × minor, if it will do.
fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the driver writes one integer there.
    unsafe { cuDriverGetVersion(&raw mut version) }.result().map_err(driver)?;
    if version < OLDEST_DRIVER {
        return Err(Error::OldDriver { major: version / 1000, minor: version % 1000 / 10 });
    }
    Ok(version)
}
