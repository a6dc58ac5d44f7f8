//! The functions of the CUDA driver API that cudarc calls. Every call finishes before it returns.
//!
//! Each trusts its caller's pointers as far as NVIDIA's documentation of that function does.

#![expect(unsafe_code, reason = "this is a C interface")]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::Fault;
use crate::launch::{Device, Launch, MOST_SHARED_BYTES};
use crate::memory::Word;
use crate::parse::parse;
use crate::program::Kernel;

pub type Status = u32;
/// A context, a stream, a module or a function.
pub type Handle = *const c_void;

const SUCCESS: Status = 0;
pub const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
const INVALID_DEVICE: Status = 101;
const INVALID_CONTEXT: Status = 201;
const INVALID_PTX: Status = 218;
const NOT_FOUND: Status = 500;
pub const LAUNCH_FAILED: Status = 719;

const NAME: &CStr = c"fedkern's PTX emulator";
const CONTEXT: Handle = std::ptr::dangling();

pub struct State {
    pub device: Device,
    free_bytes: usize,
}

static MEMORY_BYTES: LazyLock<usize> = LazyLock::new(|| match std::env::var("FEDKERN_EMULATOR_BYTES") {
    Ok(bytes) => bytes.parse().expect("FEDKERN_EMULATOR_BYTES is a number"),
    Err(_) => 256 << 20,
});
pub static VERSION: LazyLock<c_int> = LazyLock::new(|| match std::env::var("FEDKERN_EMULATOR_VERSION") {
    Ok(version) => version.parse().expect("FEDKERN_EMULATOR_VERSION is a number"),
    Err(_) => 12_000,
});
static STATE: LazyLock<Mutex<State>> =
    LazyLock::new(|| Mutex::new(State { device: Device::new(), free_bytes: *MEMORY_BYTES }));

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(std::ptr::null()) };
    static LAST_FAULT: Cell<&'static CStr> = const { Cell::new(c"no error") };
}

fn fail(status: Status, fault: &str) -> Status {
    // An error's string must live for good.
    LAST_FAULT
        .set(Box::leak(CString::new(format!("emulator: {fault}")).unwrap_or_default().into_boxed_c_str()));
    status
}

/// Runs a call that needs the calling thread to have a context. Only the default stream exists.
pub fn in_context(
    stream: Handle,
    status: Status,
    call: impl FnOnce(&mut MutexGuard<State>) -> Result<(), Fault>,
) -> Status {
    if CURRENT.get() != CONTEXT || !stream.is_null() {
        return fail(INVALID_CONTEXT, "this thread has no context, or the stream is not the default one");
    }
    match call(&mut STATE.lock().unwrap_or_else(PoisonError::into_inner)) {
        Ok(()) => SUCCESS,
        Err(fault) => fail(status, &fault),
    }
}

fn give<T>(out: &mut std::mem::MaybeUninit<T>, value: T) -> Status {
    out.write(value);
    SUCCESS
}

/// Where a call puts its result.
pub type Out<'a, T> = &'a mut std::mem::MaybeUninit<T>;

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Status {
    match std::env::var_os("FEDKERN_EMULATOR") {
        Some(_) => SUCCESS,
        None => fail(NO_DEVICE, "this library is not a driver, and works only under cuda/emulator/run"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Status {
    give(version, *VERSION)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(_status: Status, text: Out<*const c_char>) -> Status {
    give(text, LAST_FAULT.get().as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Status {
    give(count, 1)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
    if ordinal == 0 { give(device, 0) } else { fail(INVALID_DEVICE, "there is one device") }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, _device: c_int) -> Status {
    if (room.max(0) as usize) <= NAME.count_bytes() {
        return fail(INVALID_VALUE, "the name does not fit");
    }
    // SAFETY: `name` has room for the text and its end.
    unsafe { name.copy_from_nonoverlapping(NAME.as_ptr(), NAME.count_bytes() + 1) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, attribute: u32, _device: c_int) -> Status {
    const MULTIPROCESSORS: u32 = 16;
    const WATCHDOG: u32 = 17;
    const CAPABILITY_MAJOR: u32 = 75;
    const CAPABILITY_MINOR: u32 = 76;
    const SHARED_BYTES: u32 = 97;
    const MEMORY_POOLS: u32 = 115;
    match attribute {
        MULTIPROCESSORS => give(value, 40),
        WATCHDOG => give(value, 0),
        CAPABILITY_MAJOR => give(value, 7),
        CAPABILITY_MINOR => give(value, 5),
        SHARED_BYTES => give(value, MOST_SHARED_BYTES as c_int),
        MEMORY_POOLS => give(value, 1),
        _ => fail(INVALID_VALUE, &format!("unknown attribute {attribute}")),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, _device: c_int) -> Status {
    give(context, CONTEXT)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(_device: c_int) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Status {
    give(context, CURRENT.get())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    CURRENT.set(context);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    in_context(stream, INVALID_VALUE, |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Status {
    in_context(Handle::default(), INVALID_VALUE, |state| {
        free.write(state.free_bytes);
        total.write(*MEMORY_BYTES);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, bytes: usize, stream: Handle) -> Status {
    let Ok(words @ 1..) = words_in(bytes) else {
        return fail(INVALID_VALUE, "an allocation is one or more words");
    };
    in_context(stream, OUT_OF_MEMORY, |state| {
        state.free_bytes = state.free_bytes.checked_sub(bytes).ok_or("out of memory")?;
        address.write(state.device.global.allocate(words));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Status {
    in_context(stream, INVALID_VALUE, |state| {
        state.free_bytes += 4 * state.device.global.free(address)?;
        Ok(())
    })
}

fn words_in(bytes: usize) -> Result<usize, Fault> {
    if bytes.is_multiple_of(4) { Ok(bytes / 4) } else { Err(format!("{bytes} bytes are not whole words")) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, bytes: usize, stream: Handle) -> Status {
    in_context(stream, INVALID_VALUE, |state| {
        state
            .device
            .global
            .words(to, words_in(bytes)?, 4)?
            .fill(Word::from_host(u32::from_le_bytes([byte; 4])));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u32, bytes: usize, stream: Handle) -> Status {
    in_context(stream, INVALID_VALUE, |state| {
        for (index, word) in state.device.global.words(to, words_in(bytes)?, 4)?.iter_mut().enumerate() {
            // SAFETY: `from` holds that many bytes.
            *word = Word::from_host(unsafe { from.add(index).read_unaligned() });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u32, from: u64, bytes: usize, stream: Handle) -> Status {
    in_context(stream, INVALID_VALUE, |state| {
        for (index, word) in state.device.global.words(from, words_in(bytes)?, 4)?.iter().enumerate() {
            // SAFETY: `to` has room for that many bytes.
            unsafe { to.add(index).write_unaligned(word.value()?) };
        }
        Ok(())
    })
}

/// A module's kernels.
type Module = Vec<Kernel>;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Box<Module>>, text: *const c_char) -> Status {
    // SAFETY: PTX is given as a C string.
    let mut text = unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned();
    // To show that the tests notice a fault, without building anything again.
    if let Some((right, wrong)) = std::env::var("FEDKERN_EMULATOR_FAULT").unwrap_or_default().split_once("=>")
    {
        text = text.replace(right, wrong);
    }
    in_context(Handle::default(), INVALID_PTX, |_| {
        let mut kernels = parse(&text)?;
        let spoiled = std::env::var("FEDKERN_EMULATOR_SPOIL").unwrap_or_default();
        kernels.iter_mut().filter(|kernel| kernel.name == spoiled).for_each(Kernel::spoil);
        module.write(Box::new(kernels));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(_module: Box<Module>) -> Status {
    in_context(Handle::default(), INVALID_VALUE, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<*const Kernel>,
    module: &Module,
    name: *const c_char,
) -> Status {
    // SAFETY: the name is given as a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    in_context(Handle::default(), NOT_FOUND, |_| {
        function
            .write(module.iter().find(|kernel| kernel.name == name).ok_or(format!("no kernel `{name}`"))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(kernel: &Kernel, attribute: u32, value: c_int) -> Status {
    const MOST_DYNAMIC_BYTES: u32 = 8;
    in_context(Handle::default(), INVALID_VALUE, |_| match (attribute, value as usize) {
        (MOST_DYNAMIC_BYTES, bytes @ ..=MOST_SHARED_BYTES) => {
            kernel.most_dynamic_bytes.set(bytes).map_err(|_| "an attribute is set once here".into())
        }
        _ => Err(format!("attribute {attribute} cannot be {value}")),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    kernel: &Kernel,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    arguments: *const *const c_void,
    extra: Handle,
) -> Status {
    if !extra.is_null() {
        return fail(INVALID_VALUE, "packed arguments are not emulated");
    }
    let shape = [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]];
    // SAFETY: the caller's promise.
    let launch = unsafe { read_launch(kernel, shape, shared_bytes, arguments) };
    in_context(stream, LAUNCH_FAILED, |state| state.device.run([&launch])?.log())
}

/// # Safety
/// `arguments` must have a pointer for each of the kernel's parameters, to a value of its size.
pub unsafe fn read_launch(
    kernel: &Kernel,
    [grid, block]: [[u32; 3]; 2],
    shared_bytes: u32,
    arguments: *const *const c_void,
) -> Launch<'_> {
    let read = |(index, &(_, size)): (usize, &(usize, usize))| {
        // SAFETY: the caller's promise.
        unsafe {
            let argument = *arguments.add(index);
            if size == 4 { argument.cast::<u32>().read().into() } else { argument.cast::<u64>().read() }
        }
    };
    let arguments = kernel.parameters.iter().enumerate().map(read).collect();
    Launch { kernel, grid, block, shared_bytes: shared_bytes as usize, arguments }
}
