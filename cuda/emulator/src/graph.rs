//! The driver's functions for graphs of launches.
//!
//! A card may take a graph's launches in any order that its edges allow. This takes the one that lies furthest from
//! the order in which they were added, so that a missing edge shows in the results.

#![expect(unsafe_code, reason = "this is a C interface")]

use std::ffi::c_void;
use std::sync::Arc;

use crate::driver::{Handle, INVALID_VALUE, LAUNCH_FAILED, Out, Status, VERSION, in_context, read_launch};
use crate::launch::Launch;
use crate::program::Kernel;

#[derive(Clone)]
struct Node {
    launch: Arc<Launch<'static>>,
    /// The nodes that must have ended first.
    needs: Vec<usize>,
}

type Graph = Vec<Node>;

/// The start of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
struct Description {
    kernel: &'static Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    arguments: *const *const c_void,
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(graph: Out<Box<Graph>>, _flags: u32) -> Status {
    in_context(Handle::default(), INVALID_VALUE, |_| {
        if *VERSION < 12_000 {
            return Err("a driver of this version lacks the functions that follow".into());
        }
        graph.write(Box::default());
        Ok(())
    })
}

/// A node's handle is its number, from 1.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddKernelNode_v2(
    node: Out<usize>,
    graph: &mut Graph,
    needs: *const usize,
    count: usize,
    description: &Description,
) -> Status {
    let Description { kernel, grid, block, shared_bytes, arguments } = *description;
    // SAFETY: the description is as for a launch.
    let launch = Arc::new(unsafe { read_launch(kernel, [grid, block], shared_bytes, arguments) });
    // SAFETY: there are that many handles.
    let needs = Vec::from_iter((0..count).map(|index| unsafe { needs.add(index).read() }.wrapping_sub(1)));
    in_context(Handle::default(), INVALID_VALUE, |_| {
        if needs.iter().any(|&earlier| earlier >= graph.len()) {
            return Err("a node needs one that is not in its graph".into());
        }
        graph.push(Node { launch, needs });
        node.write(graph.len());
        Ok(())
    })
}

/// An executable graph has its nodes in the order in which they run.
#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Box<Graph>>, graph: &Graph, _flags: u64) -> Status {
    let mut has_run = vec![false; graph.len()];
    let mut order = Graph::new();
    let is_ready = |has_run: &[bool], index: usize| {
        !has_run[index] && graph[index].needs.iter().all(|&earlier| has_run[earlier])
    };
    while let Some(index) = (0..graph.len()).rfind(|&index| is_ready(&has_run, index)) {
        has_run[index] = true;
        order.push(graph[index].clone());
    }
    in_context(Handle::default(), INVALID_VALUE, |_| {
        executable.write(Box::new(order));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: &Graph, stream: Handle) -> Status {
    in_context(stream, LAUNCH_FAILED, |state| {
        state.device.run(executable.iter().map(|node| &*node.launch))?.log()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(_graph: Box<Graph>) -> Status {
    in_context(Handle::default(), INVALID_VALUE, |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(_executable: Box<Graph>) -> Status {
    in_context(Handle::default(), INVALID_VALUE, |_| Ok(()))
}
