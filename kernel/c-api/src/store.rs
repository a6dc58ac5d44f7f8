//! Saving and loading, in flash behind callbacks.

use core::ffi::c_void;
use core::ops::Range;

use fedkern::Error;
use fedkern::link::{Flash, Geometry, MappedFlash, Part, Record, Store};

use crate::model::FedkernModel;
use crate::pointer::{Object, get, output, slice, slice_mut};
use crate::saving::FedkernSaving;
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};
use crate::trainer::{Client, FedkernTrainer};

/// A region of NOR flash, or of anything that can act as it. Offsets and lengths are whole words or pages, buffers
/// are aligned to 4 bytes, and no byte is written twice between erases. A callback returns 0, or a code of its own.
#[repr(C)]
pub struct FedkernFlash {
    /// Handed to the callbacks.
    pub context: *mut c_void,
    /// The region's first byte: a multiple of `page`.
    pub start: u32,
    /// The byte after its last: a multiple of `page`.
    pub end: u32,
    /// The bytes that are read and written together: a power of two up to 256.
    pub word: u32,
    /// The bytes that are erased together.
    pub page: u32,
    /// Fills `bytes`. A word that a power cut left half written may read as anything, or fail.
    pub read:
        Option<unsafe extern "C" fn(context: *mut c_void, offset: u32, bytes: *mut u8, len: usize) -> i32>,
    /// Programs erased bytes.
    pub write:
        Option<unsafe extern "C" fn(context: *mut c_void, offset: u32, bytes: *const u8, len: usize) -> i32>,
    /// Erases one or more pages.
    pub erase: Option<unsafe extern "C" fn(context: *mut c_void, offset: u32, len: usize) -> i32>,
    /// The code with which `read` fails on a half-written word, as on flash with error correction, or 0 if that may be
    /// any. Such a read is tried again, and its bytes count as torn only if it keeps failing while others succeed.
    pub torn_code: i32,
    /// The address at which the processor reads the region's first byte, or null if it cannot. A kept model is then
    /// used where it lies, so the callbacks must invalidate any cache in front of it.
    pub mapped: *const c_void,
}

impl FedkernFlash {
    /// Refuses one that lacks a callback.
    pub(crate) unsafe fn copy_of(flash: *const Self) -> Result<Self> {
        let flash = get("flash", flash)?;
        flash.read.ok_or(Fault::Null("flash.read"))?;
        flash.write.ok_or(Fault::Null("flash.write"))?;
        flash.erase.ok_or(Fault::Null("flash.erase"))?;
        Ok(Self { ..*flash })
    }
}

/// What `len_in` gives for flash of that word and page, if a region can be so long.
pub(crate) fn region_len(word: u32, page: u32, len_in: impl FnOnce(Geometry) -> u64) -> Result<u32> {
    let geometry = Geometry::new(word, page);
    geometry.check()?;
    let len = len_in(geometry);
    let given = usize::try_from(len).unwrap_or(usize::MAX);
    Ok(len.try_into().or(Err(Error::TooLarge {
        what: "bytes of a region",
        limit: u32::MAX as usize,
        given,
    }))?)
}

impl Flash for FedkernFlash {
    fn geometry(&self) -> Geometry {
        Geometry::new(self.word, self.page)
    }

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> core::result::Result<(), i32> {
        // SAFETY: the contract.
        outcome(self.read.map(|read| unsafe { read(self.context, offset, bytes.as_mut_ptr(), bytes.len()) }))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> core::result::Result<(), i32> {
        // SAFETY: the contract.
        outcome(self.write.map(|write| unsafe { write(self.context, offset, bytes.as_ptr(), bytes.len()) }))
    }

    fn erase(&mut self, from: u32, to: u32) -> core::result::Result<(), i32> {
        // SAFETY: the contract.
        outcome(self.erase.map(|erase| unsafe { erase(self.context, from, (to - from) as usize) }))
    }

    fn may_be_torn(&self, code: i32) -> bool {
        self.torn_code == 0 || code == self.torn_code
    }
}

impl MappedFlash for FedkernFlash {
    fn mapped(&self, range: Range<u32>) -> Option<&[u8]> {
        if self.mapped.is_null() || range.start < self.start || range.end > self.end {
            return None;
        }
        let first = self.mapped.cast::<u8>().wrapping_add((range.start - self.start) as usize);
        // SAFETY: the contract, and the bytes lie within the region.
        unsafe { slice("flash.mapped", first, range.len()) }.ok()
    }
}

fn outcome(code: Option<i32>) -> core::result::Result<(), i32> {
    match code {
        Some(0) => Ok(()),
        _ => Err(code.unwrap_or(-1)),
    }
}

/// What a slot says besides its vectors. The store keeps it and does not interpret it.
#[repr(C)]
pub struct FedkernRecord {
    /// The run that the device takes part in.
    pub run: u64,
    /// Its number in that run.
    pub client: u32,
    /// The last round whose update was accepted, or 0.
    pub round: u32,
    /// Anything else that must change together with the vectors.
    pub extra: [u8; 16],
}

impl FedkernRecord {
    pub(crate) fn record(&self) -> Record {
        let mut record = Record::new(self.run, self.client, self.round);
        record.extra = self.extra;
        record
    }
}

/// Room for a store: two slots, so that power lost at any byte of a save leaves the old state or the new.
#[repr(C)]
pub struct FedkernStore {
    seal: u64,
    opaque: [usize; 68],
}

pub(crate) struct Opened {
    pub store: Store<FedkernFlash>,
    fingerprint: u64,
    /// The one save in steps that may go on, or null.
    pub saving: *const FedkernSaving,
}

impl Object for FedkernStore {
    type Value = Opened;
    const NAME: &str = "store";
    const KEY: u64 = u64::from_le_bytes(*b"fk store");
}

impl Opened {
    pub fn check_fingerprint(&self, trainers: u64) -> Result<()> {
        let same = self.fingerprint == trainers;
        if same { Ok(()) } else { Err(Fault::order("the store must be opened with the trainer's model")) }
    }

    pub fn check_savable(&self, client: &Client) -> Result<()> {
        self.check_fingerprint(client.fingerprint)?;
        client.check_whole()
    }
}

/// Finds the newest state, and writes nothing. It copies `flash`. Only a state that was saved under the same
/// fingerprint and `tag` can be loaded: change the tag when a state loses its meaning in a way that the model does
/// not show, as with a new sampling rate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_store_open(
    store: *mut FedkernStore,
    flash: *const FedkernFlash,
    model: *const FedkernModel,
    tag: u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernStore::call_init(store, error, |room| {
        let flash = FedkernFlash::copy_of(flash)?;
        let region = flash.start..flash.end;
        let fingerprint = FedkernModel::shared(model)?.fingerprint;
        let store = Store::open(flash, region, fingerprint, tag)?;
        Ok(room.write(Opened { store, fingerprint, saving: core::ptr::null() }))
    })
}

/// Gives the stored record. Without one, the status is `FEDKERN_NOTHING_STORED`, `FEDKERN_OTHER_MODEL` or
/// `FEDKERN_UNKNOWN_VERSION`, as it is from every call that reads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_store_record(
    store: *const FedkernStore,
    record: *mut FedkernRecord,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let tell = output("record", record)?;
        let Record { run, client, round, extra, .. } = FedkernStore::shared(store)?.store.record()?;
        tell(FedkernRecord { run, client, round, extra });
        Ok(())
    })
}

/// Replaces the state, another model's too, with `record` and a trainer's weights, correction and kept optimiser
/// state, between rounds. After a failure the flash holds the old state or the new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_store_save(
    store: *mut FedkernStore,
    record: *const FedkernRecord,
    trainer: *mut FedkernTrainer,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let record = get("record", record)?.record();
        FedkernStore::change(store, |opened| {
            FedkernTrainer::change(trainer, |client| {
                opened.check_savable(client)?;
                opened.saving = core::ptr::null();
                Ok(opened.store.save_trainer(record, &client.trainer)?)
            })
        })
    })
}

/// Loads what `fedkern_store_save` saved, between rounds. All of it is verified before the trainer changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_store_load(
    store: *mut FedkernStore,
    trainer: *mut FedkernTrainer,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernStore::call(store, error, |opened| {
        FedkernTrainer::change(trainer, |client| {
            opened.check_fingerprint(client.fingerprint)?;
            client.check_between_rounds()?;
            let outcome = opened.store.load_trainer(&mut client.trainer);
            match outcome {
                Ok(_) => client.set_stale(false),
                // The driver may have failed halfway through the copy.
                Err(Error::Flash { .. }) => client.set_stale(true),
                Err(_) => {}
            }
            Ok(outcome.map(drop)?)
        })
    })
}

/// Verifies the stored weights and copies all of them, for `fedkern_predict`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_store_read_weights(
    store: *mut FedkernStore,
    weights: *mut f32,
    weights_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernStore::call(store, error, |Opened { store, .. }| {
        let weights = slice_mut("weights", weights, weights_len)?;
        let expected = store.part_len(Part::Weights)?;
        if weights_len != expected {
            return Err(Error::Length { what: "weights", expected, given: weights_len }.into());
        }
        store.verify(Part::Weights)?;
        Ok(store.read(Part::Weights, 0, weights)?)
    })
}

/// Erases both slots.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_store_erase(
    store: *mut FedkernStore,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernStore::call(store, error, |opened| {
        opened.saving = core::ptr::null();
        Ok(opened.store.erase()?)
    })
}
