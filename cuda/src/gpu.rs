//! The boundary with the driver: a device, its memory, and launches.
//!
//! Everything goes through the device's default stream, so copies and launches run in the order of their calls.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys::{CUresult, cuDriverGetVersion, is_culib_present};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg,
    ValidAsZeroBits, result,
};
use cudarc::nvrtc::Ptx;

use crate::error::{Error, Result, check_size, driver};

const MODULES: [&str; 10] = [
    include_str!("../ptx/copy.ptx"),
    include_str!("../ptx/dropout.ptx"),
    include_str!("../ptx/federation.ptx"),
    include_str!("../ptx/nonlinear.ptx"),
    include_str!("../ptx/norm.ptx"),
    include_str!("../ptx/pool.ptx"),
    include_str!("../ptx/product.ptx"),
    include_str!("../ptx/shuffle.ptx"),
    include_str!("../ptx/step.ptx"),
    include_str!("../ptx/sum.ptx"),
];

/// The most elements that one launch indexes, in its 32 bits. It is also the most blocks along a grid's x axis.
pub(crate) const MOST_ELEMENTS: usize = i32::MAX as usize;
/// Clients lie along a grid's y axis, which ends here.
pub(crate) const MOST_CLIENTS: usize = 65_535;

/// An NVIDIA GPU, with fedkern's PTX loaded. Clones share it.
#[derive(Clone, Debug)]
pub struct Gpu(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    stream: Arc<CudaStream>,
    name: String,
    kernels: HashMap<&'static str, Kernel>,
    launches: AtomicU64,
}

#[derive(Debug)]
struct Kernel {
    function: CudaFunction,
    /// Its parameters' types, as its PTX declares them.
    parameters: Vec<&'static str>,
}

impl Gpu {
    /// Opens the GPU of that number, and has the driver assemble the PTX for it.
    pub fn open(ordinal: usize) -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose start-up code is trusted. cudarc would panic without it.
        if !unsafe { is_culib_present() } {
            return Err(Error::NoDriver);
        }
        let count = match CudaContext::device_count() {
            Err(error) if error.0 == CUresult::CUDA_ERROR_NO_DEVICE => 0,
            Err(error) if error.0 == CUresult::CUDA_ERROR_STUB_LIBRARY => return Err(Error::NoDriver),
            count => count.map_err(driver)? as usize,
        };
        if ordinal >= count {
            return Err(Error::NoDevice { ordinal, count });
        }
        check_driver_version()?;
        let context = CudaContext::new(ordinal).map_err(driver)?;
        // SAFETY: the events only order several streams, and this context never gets a second one.
        unsafe { context.disable_event_tracking() };
        let name = context.name().map_err(driver)?;
        let (major, minor) = context.compute_capability().map_err(driver)?;
        if (major, minor) < (7, 5) {
            return Err(Error::OldDevice { name, major, minor });
        }
        let mut kernels = HashMap::new();
        for text in MODULES {
            let module = context.load_module(Ptx::from_src(text)).map_err(driver)?;
            for (name, parameters) in entries(text) {
                let function = module.load_function(name).map_err(driver)?;
                kernels.insert(name, Kernel { function, parameters });
            }
        }
        let stream = context.default_stream();
        Ok(Self(Arc::new(Opened { stream, name, kernels, launches: AtomicU64::new(0) })))
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many kernels it and its clones have launched.
    pub fn launches(&self) -> u64 {
        self.0.launches.load(Ordering::Relaxed)
    }

    /// The free and the total bytes.
    fn memory(&self) -> Result<(usize, usize)> {
        // What was dropped counts as free only once the stream has got that far.
        self.0.stream.synchronize().map_err(driver)?;
        self.0.stream.context().mem_get_info().map_err(driver)
    }

    /// How many of `wanted` things of that many 4-byte words to make room for: at least one. A quarter of the free
    /// memory is left for the driver, and for what comes and goes.
    pub(crate) fn room_for(&self, what: &'static str, wanted: usize, words: usize) -> Result<usize> {
        let (free, total) = self.memory()?;
        let needed = words.max(1).saturating_mul(4);
        if needed > free {
            return Err(Error::OutOfMemory { what, needed, free, total });
        }
        Ok((free / 4 * 3 / needed).min(wanted).max(1))
    }

    /// Memory that holds nothing yet.
    pub(crate) fn allocate<T: Element>(&self, what: &'static str, len: usize) -> Result<Buffer<T>> {
        let stream = &self.0.stream;
        let needed = len.saturating_mul(size_of::<T>());
        check_size(what, needed, isize::MAX as usize)?;
        // SAFETY: any bits are a valid `Element`. The driver refuses a length of 0.
        match unsafe { stream.alloc::<T>(len.max(1)) } {
            Ok(slice) => {
                let pointer = Pointer(slice.device_ptr(stream).0);
                Ok(Buffer { slice, pointer })
            }
            Err(error) if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                let (free, total) = self.memory()?;
                Err(Error::OutOfMemory { what, needed, free, total })
            }
            Err(error) => Err(driver(error)),
        }
    }

    pub(crate) fn upload<T: Element>(&self, what: &'static str, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.allocate(what, values.len())?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Launches a kernel whose first parameter is `len`, with a thread for each of that many elements, for each
    /// of `clients`. The other arguments follow.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn for_each(
        &self,
        name: &str,
        [len, clients]: [usize; 2],
        rest: &[Argument],
    ) -> Result<()> {
        const THREADS: usize = 128;
        let arguments = [&[len.into()], rest].concat();
        // SAFETY: the caller's promise. The kernel stops its spare threads at `len`.
        unsafe { self.launch(name, [len.div_ceil(THREADS), clients], THREADS, &arguments) }
    }

    /// Launches a kernel, once its arguments' types are seen to be those of its PTX.
    ///
    /// # Safety
    /// Every address that the kernel works out from this grid and these arguments, and from the tables that they
    /// point to, must lie in a live [`Buffer`] of this GPU. Nothing checks that but the emulator, in tests.
    pub(crate) unsafe fn launch(
        &self,
        name: &str,
        grid: [usize; 2],
        threads: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        check_size("the blocks of a launch", grid[0], MOST_ELEMENTS)?;
        check_size("the clients of a launch", grid[1], MOST_CLIENTS)?;
        let kernel = &self.0.kernels[name];
        let kinds = arguments.iter().map(Argument::kind);
        assert!(kinds.eq(kernel.parameters.iter().copied()), "arguments of {name}");
        let mut words = vec![0; arguments.len()];
        let mut launch = self.0.stream.launch_builder(&kernel.function);
        for (argument, word) in arguments.iter().zip(&mut words) {
            match argument {
                Argument::Count(count) => {
                    check_size("a count in a launch", *count, MOST_ELEMENTS)?;
                    *word = *count as u32;
                    launch.arg(&*word)
                }
                Argument::Float(value) => launch.arg(value),
                Argument::Pointer(Pointer(address)) => launch.arg(address),
            };
        }
        let grid_dim = (grid[0] as u32, grid[1] as u32, 1);
        let config = LaunchConfig { grid_dim, block_dim: (threads as u32, 1, 1), shared_mem_bytes: 0 };
        self.0.launches.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the arguments match the parameters in number and type, and the caller answers for their values.
        unsafe { launch.launch(config) }.map(drop).map_err(driver)
    }
}

/// cudarc asks every device about its memory pools, which came with CUDA 11.2.
fn check_driver_version() -> Result<()> {
    let mut version = 0;
    // SAFETY: the driver writes one integer there.
    unsafe { cuDriverGetVersion(&raw mut version) }.result().map_err(driver)?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if (major, minor) < (11, 2) { Err(Error::OldDriver { major, minor }) } else { Ok(()) }
}

/// The name and the parameters' types of each kernel in a module.
fn entries(text: &'static str) -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    text.split(".visible .entry ").skip(1).filter_map(|entry| {
        let (name, parameters) = entry.split('{').next()?.split_once('(')?;
        Some((name, parameters.split(".param .").skip(1).filter_map(|rest| rest.get(..3)).collect()))
    })
}

pub(crate) trait Element: DeviceRepr + ValidAsZeroBits + Copy + Default {}

impl Element for f32 {}
impl Element for u32 {}
impl Element for i64 {}

/// Memory on the GPU. Kernels write to it through its pointer, so nothing here asks for `&mut`.
#[derive(Debug)]
pub(crate) struct Buffer<T> {
    slice: CudaSlice<T>,
    pointer: Pointer,
}

impl<T: Element> Buffer<T> {
    pub fn pointer(&self) -> Pointer {
        self.pointer
    }

    pub fn write(&self, offset: usize, values: &[T]) -> Result<()> {
        let Some(address) = self.address_of(offset..offset + values.len())? else { return Ok(()) };
        // SAFETY: the range is inside the buffer. The driver has copied pageable memory when this call returns.
        unsafe { result::memcpy_htod_async(address, values, self.slice.stream().cu_stream()) }.map_err(driver)
    }

    pub fn clear(&self, range: Range<usize>) -> Result<()> {
        let bytes = range.len() * size_of::<T>();
        let Some(address) = self.address_of(range)? else { return Ok(()) };
        // SAFETY: the range is inside the buffer, and zero bits are a valid `Element`.
        unsafe { result::memset_d8_async(address, 0, bytes, self.slice.stream().cu_stream()) }.map_err(driver)
    }

    /// Waits for all the work before it.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<T>> {
        let stream = self.slice.stream();
        let mut values = vec![T::default(); range.len()];
        if !range.is_empty() {
            stream.memcpy_dtoh(&self.slice.slice(range), &mut values).map_err(driver)?;
            stream.synchronize().map_err(driver)?;
        }
        Ok(values)
    }

    /// Where a range starts, unless it is empty, with the context made current.
    fn address_of(&self, range: Range<usize>) -> Result<Option<u64>> {
        assert!(range.end <= self.slice.len());
        self.slice.context().bind_to_thread().map_err(driver)?;
        Ok((!range.is_empty()).then(|| self.pointer.0 + (range.start * size_of::<T>()) as u64))
    }
}

impl<T> Drop for Buffer<T> {
    /// cudarc frees in whatever context the thread has, which may be none, or another GPU's.
    fn drop(&mut self) {
        let context = self.slice.context();
        context.record_err(context.bind_to_thread());
    }
}

/// An address on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pointer(u64);

impl Pointer {
    pub const NULL: Self = Self(0);

    /// That many 4-byte words further on.
    pub fn at(self, words: usize) -> Self {
        Self(self.0 + 4 * words as u64)
    }
}

/// What a launch passes to a kernel.
#[derive(Clone, Copy)]
pub(crate) enum Argument {
    Count(usize),
    Float(f32),
    Pointer(Pointer),
}

impl Argument {
    fn kind(&self) -> &'static str {
        match self {
            Self::Count(_) => "u32",
            Self::Float(_) => "f32",
            Self::Pointer(_) => "u64",
        }
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<bool> for Argument {
    fn from(flag: bool) -> Self {
        Self::Count(flag.into())
    }
}

impl From<f32> for Argument {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<Pointer> for Argument {
    fn from(pointer: Pointer) -> Self {
        Self::Pointer(pointer)
    }
}

impl From<Option<Pointer>> for Argument {
    fn from(pointer: Option<Pointer>) -> Self {
        Self::Pointer(pointer.unwrap_or(Pointer::NULL))
    }
}

impl<T: Element> From<&Buffer<T>> for Argument {
    fn from(buffer: &Buffer<T>) -> Self {
        Self::Pointer(buffer.pointer)
    }
}

/// A kernel's arguments, in the order of its PTX.
macro_rules! arguments {
    ($($argument:expr),* $(,)?) => { &[$($crate::gpu::Argument::from($argument)),*] };
}
pub(crate) use arguments;
