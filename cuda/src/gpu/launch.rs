//! The kernels, and launching one.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cudarc::driver::sys::{CUfunction, CUfunction_attribute};
use cudarc::driver::{CudaContext, CudaFunction, result};
use cudarc::nvrtc::Ptx;

use super::{Gpu, MOST_CLIENTS, MOST_ELEMENTS, Pointer};
use crate::error::{Result, check_size, driver};

const OPERATIONS: &str = include_str!(concat!(env!("OUT_DIR"), "/operations.ptx"));
const PRODUCT: &str = include_str!(concat!(env!("OUT_DIR"), "/product.ptx"));
const RESIDENT: &str = include_str!(concat!(env!("OUT_DIR"), "/resident.ptx"));

#[derive(Debug)]
pub(super) struct Kernels(HashMap<&'static str, Kernel>);

#[derive(Debug)]
struct Kernel {
    function: CudaFunction,
    /// Its parameters' types, as its PTX declares them.
    parameters: Vec<&'static str>,
}

impl Kernels {
    /// A resident turn may take that much shared memory.
    pub fn load(context: &Arc<CudaContext>, shared_bytes: usize) -> Result<Self> {
        let mut kernels = HashMap::new();
        for text in [OPERATIONS, PRODUCT, RESIDENT] {
            let module = context.load_module(Ptx::from_src(text)).map_err(driver)?;
            for (name, parameters) in entries(text) {
                let function = module.load_function(name).map_err(driver)?;
                kernels.insert(name, Kernel { function, parameters });
            }
        }
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        kernels["resident"].function.set_attribute(limit, shared_bytes as i32).map_err(driver)?;
        Ok(Self(kernels))
    }
}

/// The name and the parameters' types of each kernel in a module.
fn entries(text: &'static str) -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    text.split(".visible .entry ").skip(1).filter_map(|entry| {
        let (name, parameters) = entry.split('{').next()?.split_once('(')?;
        Some((name, parameters.split(".param .").skip(1).filter_map(|rest| rest.get(..3)).collect()))
    })
}

/// The number under which `resident.ptx` runs the operation of that name.
pub(crate) fn section_of(name: &str) -> usize {
    let targets = RESIDENT.split_once(".branchtargets").and_then(|(_, rest)| rest.split(';').next());
    let mut labels = targets.unwrap_or_default().split(',');
    let section = labels.position(|label| label.trim().strip_prefix("RUN_") == Some(name));
    section.expect("a pass has only operations that the resident kernel holds")
}

/// What a launch passes to a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument {
    Word(u32),
    Float(f32),
    Pointer(Pointer),
}

impl Argument {
    fn kind(&self) -> &'static str {
        match self {
            Self::Word(_) => "u32",
            Self::Float(_) => "f32",
            Self::Pointer(_) => "u64",
        }
    }

    /// The driver only reads through it.
    fn address(&self) -> *mut c_void {
        match self {
            Self::Word(word) => (&raw const *word).cast_mut().cast(),
            Self::Float(value) => (&raw const *value).cast_mut().cast(),
            Self::Pointer(Pointer(address)) => (&raw const *address).cast_mut().cast(),
        }
    }
}

/// A kernel with its grid and its arguments.
pub(crate) struct Launch {
    pub kernel: &'static str,
    /// Blocks for each client, and clients. Neither is 0.
    pub grid: [usize; 2],
    pub threads: usize,
    pub shared_bytes: usize,
    pub arguments: Vec<Argument>,
}

impl Launch {
    /// The function and the addresses of its arguments, once their types are seen to be those of its PTX.
    pub(super) fn prepare(&self, gpu: &Gpu) -> Result<(CUfunction, Vec<*mut c_void>)> {
        check_size("the blocks of a launch", self.grid[0], MOST_ELEMENTS)?;
        check_size("the clients of a launch", self.grid[1], MOST_CLIENTS)?;
        let kernel = &gpu.card.kernels.0[self.kernel];
        let kinds = self.arguments.iter().map(Argument::kind);
        assert!(kinds.eq(kernel.parameters.iter().copied()), "arguments of {}", self.kernel);
        Ok((kernel.function.cu_function(), self.arguments.iter().map(Argument::address).collect()))
    }
}

impl Gpu {
    /// # Safety
    /// Every address that the kernel works out from this grid and these arguments, and from the tables and headers
    /// that they point to, must lie in a live buffer of this GPU. Nothing checks that but the emulator, in tests.
    pub(crate) unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (function, mut arguments) = launch.prepare(self)?;
        let grid = (launch.grid[0] as u32, launch.grid[1] as u32, 1);
        let block = (launch.threads as u32, 1, 1);
        let stream = self.card.stream.cu_stream();
        self.bind()?;
        self.card.launches.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the arguments match the parameters in number and type, and the caller answers for their values.
        unsafe {
            result::launch_kernel(function, grid, block, launch.shared_bytes as u32, stream, &mut arguments)
        }
        .map_err(driver)
    }
}
