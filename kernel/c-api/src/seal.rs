//! A client's sealed link.
//!
//! The keys and the session lie in an object of their own, so a plain client stays small, and the client reaches them
//! through a pointer, so a plain one links no cryptography.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::NonNull;

use fedkern::Error;
use fedkern::link::{Channel, Device, Sealing};

use crate::link::{FedkernClient, FedkernDevice, Linked};
use crate::model::FedkernModel;
use crate::pointer::{Object, check_apart, get, slice, slice_mut, span};
use crate::random::key_source;
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};

/// The bytes of a device's key.
pub const FEDKERN_KEY_LEN: usize = 32;

/// What a device seals its link with.
#[repr(C)]
pub struct FedkernSealSpec {
    /// The bytes of the last 64 hexadecimal digits that `fedkern key --key-file FLEET_KEY --id ID` prints.
    pub key: *const u8,
    /// `FEDKERN_KEY_LEN`.
    pub key_len: usize,
    /// Handed to `random`.
    pub context: *mut c_void,
    /// Fills `bytes` from a cryptographic source, such as the chip's generator. It returns 0, or a code of its own. It
    /// must never repeat itself, after a reset either: a recorded session could then be played again.
    pub random: Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut u8, len: usize) -> i32>,
}

/// Room for a sealed client's keys and session. It serves only the client that it was last set up with.
#[repr(C)]
pub struct FedkernSeal {
    seal: u64,
    opaque: [u64; 119],
}

/// For the kernel's `Seal`, whose type holds a closure and so has no name.
type Room = [u64; 116];

pub(crate) struct Held {
    client: *const FedkernClient,
    /// Starts at a random number, and counts the client's calls, as the client does. A copy of either that is put back
    /// has an old count, and would use its nonces again.
    calls: Cell<u64>,
    is_in_use: Cell<bool>,
    room: UnsafeCell<MaybeUninit<Room>>,
}

impl Object for FedkernSeal {
    type Value = Held;
    const NAME: &str = "seal";
    const KEY: u64 = u64::from_le_bytes(*b"fk  seal");
}

/// A client's channel: the kernel's `Seal` in a `FedkernSeal`, or none.
pub(crate) struct Route(Option<NonNull<dyn Sealing>>);

impl Route {
    pub const PLAIN: Self = Self(None);
}

impl Channel for Route {
    fn sealing(&mut self) -> Option<&mut dyn Sealing> {
        // SAFETY: only a poll and a receive ask, and each holds a `Lease`.
        self.0.filter(|_| cfg!(feature = "seal")).map(|mut seal| unsafe { seal.as_mut() })
    }
}

/// A sealed client's right to its seal.
pub(crate) struct Claim {
    seal: *const FedkernSeal,
    calls: u64,
}

/// While it lives, the seal is whole, and one call's alone.
pub(crate) struct Lease(&'static Cell<bool>);

impl Claim {
    /// Takes the seal for a call of that `client`, which uses a `frame`.
    pub unsafe fn lease(&mut self, client: *const FedkernClient, frame: &Range<usize>) -> Result<Lease> {
        let held = FedkernSeal::shared(self.seal)?;
        check_apart("frame", frame, &[&span(self.seal, 1)])?;
        if held.client != client || held.calls.get() != self.calls {
            return Err(Fault::order(
                "a seal serves the client that it was last set up with, and no copy of either",
            ));
        }
        self.calls = self.calls.wrapping_add(1);
        held.calls.set(self.calls);
        held.is_in_use.set(true);
        Ok(Lease(&held.is_in_use))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.set(false);
    }
}

impl FedkernSealSpec {
    unsafe fn key(&self) -> Result<&[u8; FEDKERN_KEY_LEN]> {
        let wrong_len =
            Error::Length { what: "bytes of a key", expected: FEDKERN_KEY_LEN, given: self.key_len };
        Ok(slice("spec.key", self.key, self.key_len)?.try_into().or(Err(wrong_len))?)
    }
}

impl Held {
    /// Puts the kernel's seal into the room, and gives the device with its boot number.
    #[cfg(feature = "seal")]
    #[inline(never)]
    unsafe fn start(
        &self,
        device: Device,
        key: &[u8; FEDKERN_KEY_LEN],
        random: impl Fn(&mut [u8; 32]) -> fedkern::Result<(), i32> + 'static,
    ) -> Result<(Device, Route)> {
        use fedkern::link::{DeviceKey, Seal};

        let mut drawn = [0; _];
        random(&mut drawn).map_err(|code| Error::Random { code })?;
        self.calls.set(u64::from_le_bytes(core::array::from_fn(|at| drawn[at])));
        // SAFETY: nothing else can reach the room yet.
        let room = &mut *self.room.get();
        let seal = crate::in_place::write_into(room, Seal::new(&device, DeviceKey::new(*key), random));
        Ok((seal.start(device)?, Route(Some(NonNull::from(seal)))))
    }

    #[cfg(not(feature = "seal"))]
    unsafe fn start(
        &self,
        _: Device,
        _: &[u8; FEDKERN_KEY_LEN],
        _: impl Fn(&mut [u8; 32]) -> fedkern::Result<(), i32>,
    ) -> Result<(Device, Route)> {
        let _ = &self.room;
        Err(Error::Feature { name: "seal" }.into())
    }
}

/// Zeroes every byte, with writes that no compiler leaves out.
unsafe fn wipe(seal: *mut FedkernSeal) -> Result<()> {
    let words = slice_mut("seal", seal.cast::<MaybeUninit<u64>>(), size_of::<FedkernSeal>() / 8)?;
    words.iter_mut().for_each(|word| word.as_mut_ptr().write_volatile(0));
    Ok(())
}

/// `fedkern_client_init` for a client that takes nothing but what its fleet's coordinator has sealed for it, and
/// sends nothing that another can read. All its other calls are a plain client's. It needs the feature `seal`.
///
/// It copies `spec` and the key into `seal`, which it goes on using. The client never falls back to a plain link:
/// it refuses to poll or receive once its seal is wiped or set up for another client, or an old copy of either is put
/// back. A call that fails leaves no client, and no key in the seal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_init_sealed(
    client: *mut FedkernClient,
    device: *const FedkernDevice,
    model: *const FedkernModel,
    seal: *mut FedkernSeal,
    spec: *const FedkernSealSpec,
    error: *mut FedkernError,
) -> FedkernStatus {
    let status = FedkernClient::call_init(client, error, |room| {
        check_apart("seal", &span(seal, 1), &[&span(client, 1), &span(model, 1)])?;
        let (described, route) = set_up(client, device, model, seal, spec)?;
        let claim = Claim { seal, calls: FedkernSeal::shared(seal)?.calls.get() };
        Linked::set_up(room, &described, get("device", device)?.budget, model, route, Some(claim))
    });
    if status != FedkernStatus::FedkernOk && status != FedkernStatus::FedkernOverlap {
        // It fails only for a pointer that reaches no seal.
        let _ = wipe(seal);
    }
    status
}

#[inline(never)]
unsafe fn set_up(
    client: *const FedkernClient,
    device: *const FedkernDevice,
    model: *const FedkernModel,
    seal: *mut FedkernSeal,
    spec: *const FedkernSealSpec,
) -> Result<(Device, Route)> {
    let device = get("device", device)?.device(model)?;
    let spec = get("spec", spec)?;
    check_apart("seal", &span(seal, 1), &[&span(spec.key, spec.key_len)])?;
    let key = spec.key()?;
    let random = key_source(spec.random.ok_or(Fault::Null("spec.random"))?, spec.context);

    wipe(seal)?;
    FedkernSeal::init(seal, |room| {
        let room_for_seal = UnsafeCell::new(MaybeUninit::uninit());
        Ok(room.write(Held { client, calls: Cell::new(0), is_in_use: Cell::new(false), room: room_for_seal }))
    })?;
    let held = FedkernSeal::shared(seal)?;
    held.is_in_use.set(true);
    let _lease = Lease(&held.is_in_use);
    held.start(device, key, random)
}

/// Zeroes all of a seal, or of a copy of one: the device's key, and the session's. Its client must then be set up
/// again. It is refused only during a call of that client. Your own copy of the key is yours to wipe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_seal_wipe(
    seal: *mut FedkernSeal,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        // The rest of that call would seal with keys of zeros.
        if FedkernSeal::shared(seal).is_ok_and(|held| held.is_in_use.get()) {
            return Err(Fault::NotReady(FedkernSeal::NAME));
        }
        wipe(seal)
    })
}
