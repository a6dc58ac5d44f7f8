//! Launches that are recorded once, and replayed with one call. Those that need nothing of each other may overlap.

use std::ptr::null_mut;
use std::sync::atomic::Ordering;

use cudarc::driver::sys;

use super::{Gpu, Launch};
use crate::error::{Result, driver};

pub(crate) struct Graph {
    gpu: Gpu,
    executable: sys::CUgraphExec,
    launches: usize,
}

// SAFETY: the driver takes a graph from any thread, though from one at a time. Each use here needs `&mut`.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

impl Graph {
    /// `needs` lists, for each launch, the earlier ones that must have ended before it starts.
    pub fn record(gpu: &Gpu, launches: &[Launch], needs: &[Vec<usize>]) -> Result<Self> {
        gpu.bind()?;
        let mut draft = null_mut();
        // SAFETY: the driver writes one handle there.
        unsafe { sys::cuGraphCreate(&raw mut draft, 0) }.result().map_err(driver)?;
        let executable = instantiate(gpu, draft, launches, needs);
        // SAFETY: nothing uses the draft again. An executable graph has its own copy.
        let destroyed = unsafe { sys::cuGraphDestroy(draft) };
        let graph = Self { gpu: gpu.clone(), executable: executable?, launches: launches.len() };
        destroyed.result().map_err(driver)?;
        Ok(graph)
    }

    /// # Safety
    /// As for [`Gpu::launch`], for each of its launches.
    pub unsafe fn replay(&mut self) -> Result<()> {
        let card = &self.gpu.card;
        self.gpu.bind()?;
        card.launches.fetch_add(self.launches as u64, Ordering::Relaxed);
        // SAFETY: the graph is alive, and the caller answers for its launches.
        unsafe { sys::cuGraphLaunch(self.executable, card.stream.cu_stream()) }.result().map_err(driver)
    }
}

/// Adds the launches to an empty graph, and makes an executable one of it.
fn instantiate(
    gpu: &Gpu,
    draft: sys::CUgraph,
    launches: &[Launch],
    needs: &[Vec<usize>],
) -> Result<sys::CUgraphExec> {
    let mut nodes: Vec<sys::CUgraphNode> = Vec::new();
    for (launch, needs) in launches.iter().zip(needs) {
        let (function, mut arguments) = launch.prepare(gpu)?;
        let description = sys::CUDA_KERNEL_NODE_PARAMS {
            func: function,
            gridDimX: launch.grid[0] as u32,
            gridDimY: launch.grid[1] as u32,
            gridDimZ: 1,
            blockDimX: launch.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes as u32,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let earlier = Vec::from_iter(needs.iter().map(|&index| nodes[index]));
        let first = if earlier.is_empty() { std::ptr::null() } else { earlier.as_ptr() };
        let mut node = null_mut();
        // SAFETY: the earlier nodes are this graph's. The driver copies the arguments, which match the parameters.
        unsafe {
            sys::cuGraphAddKernelNode_v2(&raw mut node, draft, first, earlier.len(), &raw const description)
        }
        .result()
        .map_err(driver)?;
        nodes.push(node);
    }
    let mut executable = null_mut();
    // SAFETY: the driver writes one handle there.
    unsafe { sys::cuGraphInstantiateWithFlags(&raw mut executable, draft, 0) }.result().map_err(driver)?;
    Ok(executable)
}

impl Drop for Graph {
    fn drop(&mut self) {
        let context = self.gpu.card.stream.context();
        context.record_err(context.bind_to_thread());
        // SAFETY: nothing uses the graph again. The driver lets a replay that is under way finish.
        context.record_err(unsafe { sys::cuGraphExecDestroy(self.executable) }.result());
    }
}
