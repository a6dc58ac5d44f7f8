//! A device's own limit on what it tells, for a client that adds its own noise.
//!
//! A client reaches it through a pointer, so one without a budget links no cipher.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use fedkern::link::Cache;

use crate::pointer::{Object, get, output};
use crate::random::key_source;
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};
use crate::store::{FedkernFlash, region_len};

/// What a device holds every round to, whatever its coordinator says.
#[repr(C)]
pub struct FedkernBudgetSpec {
    /// The most uploads that it will ever make, in all runs together.
    pub uploads: u32,
    /// The least multiplier of the noise on each. It is above 0.
    pub least_noise: f32,
    /// Handed to `random`.
    pub context: *mut c_void,
    /// Fills `bytes` from a cryptographic source, such as the chip's generator. It returns 0, or a code of its own.
    /// Whoever can guess them can take the noise out again.
    pub random: Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut u8, len: usize) -> i32>,
}

/// Room for a budget. A client takes it as its device's `budget`.
#[repr(C)]
pub struct FedkernBudget {
    seal: u64,
    opaque: [u64; 43],
}

/// For the kernel's `Budget`, whose type holds a closure and so has no name.
type Room = MaybeUninit<[u64; 38]>;

/// For the kernel's `Budgeted`, which only the feature brings.
type CacheRoom = MaybeUninit<[usize; 4]>;

/// The kernel's `Budget`, whatever its type.
trait Allowance {
    fn around<'a>(&'a mut self, store: &'a mut dyn Cache, room: &'a mut CacheRoom) -> &'a mut dyn Cache;
    fn spent(&mut self) -> fedkern::Result<u32>;
    fn clear(&mut self) -> fedkern::Result<()>;
}

pub(crate) struct Allowed {
    room: Room,
    cache: CacheRoom,
    /// Knows the type of what is in the room.
    view: unsafe fn(&mut Room) -> &mut dyn Allowance,
}

impl Object for FedkernBudget {
    type Value = Allowed;
    const NAME: &str = "budget";
    const KEY: u64 = u64::from_le_bytes(*b"fkbudget");
}

impl Allowed {
    /// The cache for one poll.
    pub fn around<'a>(&'a mut self, store: &'a mut dyn Cache) -> &'a mut dyn Cache {
        // SAFETY: `open` has filled the room with the type that `view` was made for.
        unsafe { (self.view)(&mut self.room) }.around(store, &mut self.cache)
    }

    fn budget(&mut self) -> &mut dyn Allowance {
        // SAFETY: as above.
        unsafe { (self.view)(&mut self.room) }
    }
}

#[cfg(feature = "budget")]
mod kernel {
    use fedkern::link::Budget;

    use super::*;
    use crate::in_place::write_into;

    pub trait Random: FnMut(&mut [u8; 32]) -> fedkern::Result<(), i32> + 'static {}
    impl<R: FnMut(&mut [u8; 32]) -> fedkern::Result<(), i32> + 'static> Random for R {}

    impl<R: Random> Allowance for Budget<FedkernFlash, R> {
        fn around<'a>(&'a mut self, store: &'a mut dyn Cache, room: &'a mut CacheRoom) -> &'a mut dyn Cache {
            write_into(room, self.with(store))
        }

        fn spent(&mut self) -> fedkern::Result<u32> {
            Budget::spent(self)
        }

        fn clear(&mut self) -> fedkern::Result<()> {
            Budget::clear(self)
        }
    }

    unsafe fn view<R: Random>(room: &mut Room) -> &mut dyn Allowance {
        &mut *room.as_mut_ptr().cast::<Budget<FedkernFlash, R>>()
    }

    pub fn open<R: Random>(flash: FedkernFlash, spec: &FedkernBudgetSpec, random: R) -> Result<Allowed> {
        let region = flash.start..flash.end;
        let mut allowed = Allowed { room: Room::uninit(), cache: CacheRoom::uninit(), view: view::<R> };
        write_into(&mut allowed.room, Budget::open(flash, region, spec.uploads, spec.least_noise, random)?);
        Ok(allowed)
    }
}

#[cfg(not(feature = "budget"))]
mod kernel {
    use super::*;

    pub fn open(
        _: FedkernFlash,
        _: &FedkernBudgetSpec,
        _: impl FnMut(&mut [u8; 32]) -> fedkern::Result<(), i32>,
    ) -> Result<Allowed> {
        Err(fedkern::Error::Feature { name: "budget" }.into())
    }
}

/// Gives the bytes of the region that a budget needs, in flash of that word and page: three pages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_budget_region_len(
    word: u32,
    page: u32,
    len: *mut u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        output("len", len)?(region_len(word, page, |geometry| geometry.budget_len())?);
        Ok(())
    })
}

/// Opens the count of uploads, in a region that it shares with nothing and that keeps its start from one firmware to the
/// next. It writes nothing, and copies `flash` and `spec`. It needs the feature `budget`.
///
/// Where the region is erased nothing is spent, and anything else but a count is damage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_budget_open(
    budget: *mut FedkernBudget,
    flash: *const FedkernFlash,
    spec: *const FedkernBudgetSpec,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernBudget::call_init(budget, error, |room| {
        let flash = FedkernFlash::copy_of(flash)?;
        let spec = get("spec", spec)?;
        let random = key_source(spec.random.ok_or(Fault::Null("spec.random"))?, spec.context);
        Ok(room.write(kernel::open(flash, spec, random)?))
    })
}

/// Gives the uploads that have been counted. While this fails, as with `FEDKERN_DAMAGED`, the client declines every round.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_budget_spent(
    budget: *mut FedkernBudget,
    uploads: *mut u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernBudget::call(budget, error, |allowed| {
        output("uploads", uploads)?(allowed.budget().spent()?);
        Ok(())
    })
}

/// Sets the count to 0, from damage too. That forgets what the device has told, so let no message bring it about.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_budget_clear(
    budget: *mut FedkernBudget,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernBudget::call(budget, error, |allowed| Ok(allowed.budget().clear()?))
}
