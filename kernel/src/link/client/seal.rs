//! A device's end of a sealed link: its handshakes, its session, and the watch over its nonces.

use core::fmt;

use super::{Channel, Client, Device, REPEATED, Sealing};
use crate::link::DeviceKey;
use crate::link::seal::{Cipher, Greeter, HandshakeBytes, Opener, Sealer, Secret, SessionKeys};
use crate::link::wire::{
    Fields, Head, Incoming, Outgoing, Payload, Progress, REMEMBERED_CHUNKS, Sink, longest_sealed_burst,
};
use crate::{Error, Result};

/// The hellos in a session. Their number then takes at most two bytes of a frame.
const MAX_HELLOS: u32 = (1 << 14) - 1;

const NO_SESSION: Error = Error::Order { rule: "a sealed message needs a session" };

/// The channel of a [sealed client](Client::sealed). It cannot be cloned, since two copies would share their nonces.
pub struct Seal<R> {
    id: [u8; 16],
    key: DeviceKey,
    random: R,
    /// The start of the last greeting, which is its public key.
    last_greeting: [u8; 8],
    stage: Stage,
}

#[expect(clippy::large_enum_variant, reason = "there is one, and no heap")]
enum Stage {
    Apart,
    /// `bytes` hold the greeting, and then the welcome as it comes.
    Greeting {
        greeter: Greeter,
        bytes: HandshakeBytes,
    },
    Session(Session),
}

struct Session {
    keys: SessionKeys,
    /// The number of the last hello, from 1.
    hello: u32,
    sealer: Sealer,
    opener: Opener,
    sent: SentTags,
}

impl<R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Client<Seal<R>> {
    /// A client that takes nothing but what its fleet's coordinator has sealed for it, and sends nothing that another
    /// can read. All its other calls are a plain client's. A key of all `0x00` or all `0xff` is refused.
    ///
    /// `random` fills its bytes from a cryptographic source, such as the chip's generator, or gives an error code of
    /// its own. It must never repeat itself, **after a reset either**: a recorded session could then be played again.
    ///
    /// ```
    /// use fedkern::link::{Client, Device, DeviceKey};
    ///
    /// fn join(id: [u8; 16], key: [u8; 32], random: fn(&mut [u8; 32]) -> Result<(), i32>) -> fedkern::Result<()> {
    ///     let fingerprint = 0x5eed; // The export's `FINGERPRINT`.
    ///     let client = Client::sealed(Device::new(id, fingerprint), DeviceKey::new(key), random)?;
    ///     Ok(())
    /// }
    /// ```
    pub fn sealed(device: Device, key: DeviceKey, random: R) -> Result<Self> {
        let mut seal = Seal::new(&device, key, random);
        Self::over(seal.start(device)?, seal)
    }
}

impl<R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Seal<R> {
    #[doc(hidden)] // For C, which keeps it apart from the client.
    pub const fn new(device: &Device, key: DeviceKey, random: R) -> Self {
        Self { id: device.id, key, random, last_greeting: [0; _], stage: Stage::Apart }
    }

    /// Tries the key and the source of randomness, and gives the device a boot number from it.
    #[doc(hidden)]
    pub fn start(&mut self, device: Device) -> Result<Device> {
        // Anyone could seal for a device whose key was never written.
        if let key @ [byte @ (0 | 0xff), ..] = &self.key.0.0
            && key.iter().all(|other| other == byte)
        {
            let (name, rule) = ("every byte of the key", "other than blank memory's");
            return Err(Error::Setting { name, value: (*byte).into(), rule });
        }
        let first = self.draw()?;
        if first.0 == self.draw()?.0 {
            return Err(REPEATED);
        }
        Ok(device.boot(u32::from_le_bytes(core::array::from_fn(|at| first.0[at]))))
    }

    fn draw(&mut self) -> Result<Secret> {
        let mut secret = Secret([0; 32]);
        (self.random)(&mut secret.0).map_err(|code| Error::Random { code })?;
        Ok(secret)
    }
}

impl<R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Channel for Seal<R> {
    fn sealing(&mut self) -> Option<&mut dyn Sealing> {
        Some(self)
    }
}

impl<R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Sealing for Seal<R> {
    fn next_hello(&mut self) -> Option<u32> {
        match &mut self.stage {
            Stage::Session(session) if session.hello < MAX_HELLOS => {
                session.hello += 1;
                Some(session.hello)
            }
            _ => None,
        }
    }

    fn greet(&mut self) -> Result<Outgoing> {
        let ephemeral = self.draw()?;
        let mut greeter = Greeter::new(&self.id, &self.key, ephemeral);
        let mut bytes = [0; _];
        greeter.greet(&mut bytes).ok_or(NO_SESSION)?;
        if bytes.starts_with(&self.last_greeting) {
            return Err(REPEATED);
        }
        self.last_greeting.copy_from_slice(&bytes[..8]);
        self.stage = Stage::Greeting { greeter, bytes };
        Outgoing::new(Fields::EMPTY.with_id(self.id), bytes.len(), &mut |offset, out| {
            copy(&bytes, offset, out)
        })
    }

    fn finish_handshake(&mut self) -> bool {
        let Stage::Greeting { greeter, bytes } = &mut self.stage else { return false };
        let Some(keys) = greeter.finish(bytes) else {
            self.end_session();
            return false;
        };
        let session =
            Session { keys, hello: 0, sealer: Sealer::NEW, opener: Opener::NEW, sent: SentTags::NONE };
        self.stage = Stage::Session(session);
        true
    }

    fn end_session(&mut self) {
        self.stage = Stage::Apart;
    }

    fn longest_burst(&self, head: Head, offset: u32, frame_len: u16) -> u8 {
        let Stage::Session(Session { keys, hello, sent, .. }) = &self.stage else { return u8::MAX };
        if !sent.allows(Cipher::new(&keys.up, *hello, head.message).nonce_at(offset)) {
            return 0;
        }
        longest_sealed_burst(frame_len)
    }

    fn read(
        &mut self,
        head: Head,
        message: &Outgoing,
        payload: Payload,
        offset: usize,
        out: &mut [u8],
    ) -> Result<()> {
        match &mut self.stage {
            Stage::Greeting { bytes, .. } if !head.is_sealed => {
                message.read(offset, &mut |offset, out| copy(bytes, offset, out), out)
            }
            Stage::Session(Session { keys, hello, sealer, sent, .. }) => {
                let cipher = Cipher::new(&keys.up, *hello, head.message);
                sealer.read(cipher, message, payload, &mut |nonce, tag| sent.check(nonce, tag), offset, out)
            }
            _ => Err(NO_SESSION),
        }
    }

    fn offset(&mut self, head: Head, message: &Incoming) -> u32 {
        match &mut self.stage {
            Stage::Session(Session { keys, hello, opener, .. }) => {
                opener.offset(Cipher::new(&keys.down, *hello, head.message), message)
            }
            _ => message.offset(),
        }
    }

    fn take(
        &mut self,
        head: Head,
        message: &mut Incoming,
        offset: u32,
        bytes: &[u8],
        payload: Sink,
    ) -> Progress {
        match &mut self.stage {
            Stage::Greeting { bytes: welcome, .. } if !head.is_sealed => {
                message.take(offset, bytes, &mut |at, bytes| {
                    welcome.iter_mut().skip(at).zip(bytes).for_each(|(place, &byte)| *place = byte);
                })
            }
            Stage::Session(Session { keys, hello, opener, .. }) => {
                opener.take(Cipher::new(&keys.down, *hello, head.message), message, offset, bytes, payload)
            }
            _ => Progress::Damaged,
        }
    }
}

impl<R> fmt::Debug for Seal<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Seal")
    }
}

fn copy(bytes: &[u8], offset: usize, out: &mut [u8]) -> Result<()> {
    out.iter_mut().zip(bytes.iter().skip(offset)).for_each(|(place, &byte)| *place = byte);
    Ok(())
}

/// The start of the tags of the last chunks that were sealed.
///
/// A lost chunk is sealed again from the trainer and the store, which should not have changed, but could have. Two
/// texts under one nonce would give both away, so a chunk leaves again only if its tag is the same.
struct SentTags {
    /// The nonces whose tags are here. All that were ever used lie before its end.
    nonces: core::ops::Range<u64>,
    tags: [u32; REMEMBERED_CHUNKS],
}

impl SentTags {
    const NONE: Self = Self { nonces: 0..0, tags: [0; REMEMBERED_CHUNKS] };

    fn allows(&self, nonce: u64) -> bool {
        nonce >= self.nonces.start
    }

    fn check(&mut self, nonce: u64, tag: &[u8]) -> Result<()> {
        let tag = u32::from_le_bytes(core::array::from_fn(|at| tag[at]));
        let remembered = &mut self.tags[nonce as usize % REMEMBERED_CHUNKS];
        if nonce >= self.nonces.end {
            let start = if nonce == self.nonces.end { self.nonces.start } else { nonce };
            self.nonces = start.max((nonce + 1).saturating_sub(REMEMBERED_CHUNKS as u64))..nonce + 1;
            *remembered = tag;
        }
        if *remembered == tag && self.allows(nonce) {
            return Ok(());
        }
        Err(Error::Order { rule: "the trainer and the store must not change during an upload" })
    }
}
