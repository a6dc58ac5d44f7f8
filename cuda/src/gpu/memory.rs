//! Memory on the GPU.

use std::ops::Range;

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaSlice, DevicePtr, DeviceRepr, ValidAsZeroBits, result};

use super::Gpu;
use crate::error::{Error, Result, check_size, driver};

impl Gpu {
    /// The free and the total bytes.
    fn memory(&self) -> Result<(usize, usize)> {
        // What was dropped counts as free only once the stream has got that far.
        self.card.stream.synchronize().map_err(driver)?;
        self.card.stream.context().mem_get_info().map_err(driver)
    }

    /// The memory that nothing has taken.
    #[doc(hidden)] // For the runtime, which chooses what to upload.
    pub fn free_bytes(&self) -> Result<usize> {
        Ok(self.memory()?.0)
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
        let stream = &self.card.stream;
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
        let mut values = vec![T::default(); range.len()];
        self.read_into(range.start, &mut values)?;
        Ok(values)
    }

    /// The same, into memory that the caller keeps.
    pub fn read_into(&self, offset: usize, values: &mut [T]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let stream = self.slice.stream();
        stream.memcpy_dtoh(&self.slice.slice(offset..offset + values.len()), values).map_err(driver)?;
        stream.synchronize().map_err(driver)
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
pub(crate) struct Pointer(pub u64);

impl Pointer {
    pub const NULL: Self = Self(0);

    /// That many 4-byte words further on.
    pub fn at(self, words: usize) -> Self {
        Self(self.0 + 4 * words as u64)
    }
}
