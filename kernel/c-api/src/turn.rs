//! A client's turn by hand, under any algorithm.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr::{null, null_mut};

use fedkern::{ClientRule, Error, RoundStart, StartSlices, StartVector, Upload};

use crate::pointer::{Object, check_apart, get, output, slice, slice_mut, span};
use crate::round::{FedkernRoundInfo, FedkernSamples, FedkernTurn, NO_ROUND};
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};
use crate::trainer::{Client, FedkernTrainer};
use crate::training::{FEDKERN_FEDAVG, FEDKERN_FEDDYN};

/// FedProx, for a `FedkernRule`.
pub const FEDKERN_FEDPROX: u32 = 2;
/// SCAFFOLD, for a `FedkernRule`. The trainer's correction vector ends as the client's next control.
pub const FEDKERN_SCAFFOLD: u32 = 3;

/// What a client does in a round. `fedkern export --lang c` writes an experiment's as `model_rule`.
#[repr(C)]
pub struct FedkernRule {
    /// `FEDKERN_FEDAVG`, `FEDKERN_FEDDYN`, `FEDKERN_FEDPROX` or `FEDKERN_SCAFFOLD`.
    pub algorithm: u32,
    /// FedDyn's alpha, or FedProx's mu.
    pub strength: f32,
    /// The levels that the upload is quantised to, or 0 for plain weights.
    pub levels: u32,
    /// The elements that share a norm in it, or 0 for all.
    pub bucket: usize,
    /// How many of the largest changes it sends, or 0 for all. It needs the feature `sparse`.
    pub top_count: usize,
    /// The largest norm of an update, or 0 for any. It needs the feature `privacy`.
    pub clip: f32,
    /// The deviation of the noise that the device adds, in units of `clip`. It is 0 where the server adds it.
    pub noise: f32,
}

/// Vectors as they were when the round started, outside the arena. They must not change until the upload is sent.
/// One that the rule does not read may be null.
#[repr(C)]
pub struct FedkernRoundStart {
    /// The server's model, which SCAFFOLD reads, and any rule with `levels`, `top_count` or `clip`.
    pub weights: *const f32,
    /// The server's control in SCAFFOLD.
    pub control: *const f32,
    /// The client's own control in SCAFFOLD.
    pub state: *const f32,
    /// The length of each.
    pub weights_len: usize,
    /// What the client's sparse uploads have kept back: zeros at first, and then what `fedkern_turn_residual` gave.
    pub residual: *const f32,
    /// Handed to `random`.
    pub context: *mut c_void,
    /// For a rule with `noise`: fills `bytes` from a cryptographic generator, 12 for every two shared parameters. It
    /// returns 0, or a code of its own.
    pub random: Option<unsafe extern "C" fn(context: *mut c_void, bytes: *mut u8, len: usize) -> i32>,
}

/// Room for what makes the bytes of an upload.
#[repr(C)]
pub struct FedkernUpload {
    seal: u64,
    opaque: [usize; 30],
}

impl Object for FedkernUpload {
    type Value = Upload;
    const NAME: &str = "upload";
    const KEY: u64 = u64::from_le_bytes(*b"fk uploa");
}

impl FedkernRule {
    pub(crate) fn rule(&self) -> Result<ClientRule> {
        let rule = match self.algorithm {
            FEDKERN_FEDAVG => ClientRule::FEDAVG,
            FEDKERN_FEDDYN => ClientRule::feddyn(self.strength),
            FEDKERN_FEDPROX => ClientRule::fedprox(self.strength),
            FEDKERN_SCAFFOLD => ClientRule::SCAFFOLD,
            other => return Err(Fault::setting("algorithm", other, "one of the header's algorithms")),
        };
        Ok(rule.private(self.clip, self.noise).sparse(self.top_count).quantized(self.levels, self.bucket))
    }
}

/// A `FedkernRoundStart` whose pointers have been checked.
struct Start<'a> {
    vectors: StartSlices<'a>,
    given: &'a FedkernRoundStart,
}

impl FedkernRoundStart {
    /// What a null pointer stands for.
    const EMPTY: Self = Self {
        weights: null(),
        control: null(),
        state: null(),
        weights_len: 0,
        residual: null(),
        context: null_mut(),
        random: None,
    };

    unsafe fn or_empty<'a>(start: *const Self) -> Result<&'a Self> {
        if start.is_null() { Ok(&Self::EMPTY) } else { get("start", start) }
    }

    fn len_of(&self, values: *const f32) -> usize {
        if values.is_null() { 0 } else { self.weights_len }
    }

    fn span_of(&self, values: *const f32) -> Range<usize> {
        span(values, self.len_of(values))
    }

    unsafe fn vector(&self, name: &'static str, values: *const f32, client: &Client) -> Result<&[f32]> {
        client.check_outside_arena(name, &self.span_of(values))?;
        slice(name, values, self.len_of(values))
    }

    /// All that a turn may read.
    #[inline(never)]
    unsafe fn whole(&self, client: &Client) -> Result<Start<'_>> {
        let control = self.vector("start.control", self.control, client)?;
        let state = self.vector("start.state", self.state, client)?;
        let vectors = StartSlices::new(self.vector("start.weights", self.weights, client)?)
            .with_controls(control, state)
            .with_residual(self.vector("start.residual", self.residual, client)?);
        Ok(Start { vectors, given: self })
    }

    /// All that a finished turn reads, for a call that fills the buffer `name`, which covers `written`.
    #[inline(never)]
    unsafe fn finished(
        &self,
        client: &Client,
        name: &'static str,
        written: &Range<usize>,
    ) -> Result<StartSlices<'_>> {
        client.check_whole()?;
        client.check_outside_arena(name, written)?;
        let kept = [self.weights, self.control, self.state].map(|values| self.span_of(values));
        check_apart(name, written, &kept.each_ref())?;
        Ok(StartSlices::new(self.vector("start.weights", self.weights, client)?))
    }
}

impl RoundStart for Start<'_> {
    fn read(&mut self, vector: StartVector, offset: usize, out: &mut [f32]) -> fedkern::Result<()> {
        self.vectors.read(vector, offset, out)
    }

    fn random(&mut self, words: &mut [u32]) -> fedkern::Result<()> {
        let Some(random) = self.given.random else { return ().random(words) };
        // SAFETY: the contract, and any bytes make a word.
        match unsafe { random(self.given.context, words.as_mut_ptr().cast(), size_of_val(words)) } {
            0 => Ok(()),
            code => Err(Error::Random { code }),
        }
    }
}

/// Starts a round under `rule`, from the trainer's vectors: the server's model, and this client's state as the
/// correction. Train it with `fedkern_round_step`. `start` may be null where the rule reads nothing from it.
///
/// A rule other than FedAvg's needs the correction vector that `FEDKERN_FEDDYN` gives a trainer, as
/// `model_client_training` then does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_turn_begin(
    trainer: *mut FedkernTrainer,
    rule: *const FedkernRule,
    start: *const FedkernRoundStart,
    turn: *const FedkernTurn,
    samples: *const FedkernSamples,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        let rule = get("rule", rule)?.rule()?;
        let mut start = FedkernRoundStart::or_empty(start)?.whole(client)?;
        if rule.noise().is_some() && start.given.random.is_none() {
            return Err(Fault::Null("start.random"));
        }
        client.begin(rule, &mut start, turn, samples)?.rule = Some(rule);
        Ok(())
    })
}

/// Ends that round as `fedkern_round_finish` ends its own. It sets up `upload`, and gives its length in bytes.
///
/// After `FEDKERN_BAD_UPDATE`, for kept optimiser state that is not finite, or `FEDKERN_RANDOM_FAILED`, abandon
/// the round.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_turn_finish(
    trainer: *mut FedkernTrainer,
    start: *const FedkernRoundStart,
    upload: *mut FedkernUpload,
    upload_len: *mut usize,
    info: *mut FedkernRoundInfo,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        let tell = output("upload_len", upload_len)?;
        let round = client.round.as_ref().ok_or(NO_ROUND)?;
        let rule = round.rule.ok_or(Fault::order("it takes fedkern_round_finish"))?;
        let mut start = FedkernRoundStart::or_empty(start)?.whole(client)?;
        FedkernUpload::init(upload, |room| {
            Ok(room.write(client.finish(info, |trainer| rule.finish(trainer, &mut start))?))
        })?;
        tell(FedkernUpload::shared(upload)?.bytes_len());
        Ok(())
    })
}

/// Fills `bytes` with the upload from `offset` on: the weights as little-endian floats, or what the rule packs.
/// The trainer's weights must still be as the round left them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_turn_upload(
    trainer: *const FedkernTrainer,
    start: *const FedkernRoundStart,
    upload: *mut FedkernUpload,
    offset: usize,
    bytes: *mut u8,
    bytes_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let client = FedkernTrainer::shared(trainer)?;
        let start = FedkernRoundStart::or_empty(start)?;
        let written = span(bytes, bytes_len);
        check_apart("bytes", &written, &[&start.span_of(start.residual)])?;
        let mut vectors = start.finished(client, "bytes", &written)?;
        let bytes = slice_mut("bytes", bytes, bytes_len)?;
        FedkernUpload::change(upload, |upload| {
            Ok(upload.read(&client.trainer, &mut vectors, offset, bytes)?)
        })
    })
}

/// Fills `values` with what a sparse upload keeps back, from `offset` on. Once the server has accepted the upload, that
/// is the next turn's `residual`, and `values` may lie in the old one. The trainer's weights must still be as the round
/// left them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_turn_residual(
    trainer: *const FedkernTrainer,
    start: *const FedkernRoundStart,
    upload: *const FedkernUpload,
    offset: usize,
    values: *mut f32,
    values_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let client = FedkernTrainer::shared(trainer)?;
        let mut vectors =
            FedkernRoundStart::or_empty(start)?.finished(client, "values", &span(values, values_len))?;
        let values = slice_mut("values", values, values_len)?;
        Ok(FedkernUpload::shared(upload)?.residual(&client.trainer, &mut vectors, offset, values)?)
    })
}
