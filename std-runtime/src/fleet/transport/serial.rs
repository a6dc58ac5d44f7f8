//! Serial ports, each to one device or to a gateway of many.

use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fedkern::link::serial::{Decoder, encode, encoded_len};
use serialport::SerialPort;

use super::inbox::{Inbox, RETRY, spawn};
use super::{MAX_FRAME_LEN, Packet, Transport};
use crate::base::sync::lock;
use crate::base::{Error, Result};
use crate::fleet::Notes;

/// All ports are one gateway: a cable is trusted, and a port's name may change when it is plugged in again.
const GATEWAY: &str = "serial";
const TIMEOUT: Duration = Duration::from_secs(1);
const QUEUED_FRAMES: usize = 256;

/// A port's writing half, while it is open.
type Writer = Mutex<Option<Box<dyn SerialPort>>>;

/// A coordinator's serial ports, at 8 data bits, no parity and one stop bit. One that is lost is opened again.
#[derive(Debug)]
pub struct Serial {
    inbox: Inbox<(usize, Vec<u8>)>,
    /// Each port has its own writing thread, so that a slow one holds up no other.
    outboxes: Vec<SyncSender<Vec<u8>>>,
    last_port: usize,
}

struct Reader {
    number: usize,
    path: String,
    baud: u32,
    frames: SyncSender<(usize, Vec<u8>)>,
    /// It is gone once the transport is dropped.
    writer: Weak<Writer>,
    notes: Notes,
}

impl Serial {
    /// Opens the ports, all of which must be there.
    pub fn open(paths: &[String], baud: u32, notes: Notes) -> Result<Self> {
        let (frames, inbox) = Inbox::new();
        let mut outboxes = Vec::new();
        for (number, path) in paths.iter().enumerate() {
            let writer = Arc::new(Writer::default());
            let (path, frames, notes) = (path.clone(), frames.clone(), notes.clone());
            let reader = Reader { number, path, baud, frames, writer: Arc::downgrade(&writer), notes };
            let port = reader
                .open()
                .map_err(|cause| Error::link(format_args!("cannot open {}: {cause}", reader.path)))?;
            let (outbox, queue) = sync_channel(QUEUED_FRAMES);
            spawn("serial-read", move || reader.run(port))?;
            spawn("serial-write", move || write_all(&writer, queue))?;
            outboxes.push(outbox);
        }
        Ok(Self { inbox, outboxes, last_port: 0 })
    }
}

impl Transport for Serial {
    fn now(&self) -> u64 {
        self.inbox.now()
    }

    fn receive(&mut self, until: u64) -> Result<Option<Packet>> {
        Ok(self.inbox.next(until)?.map(|(port, frame)| {
            self.last_port = port;
            Packet::new(GATEWAY, frame)
        }))
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        let mut line = vec![0; encoded_len(frame.len())];
        let len = encode(frame, &mut line)?;
        line.truncate(len);
        // A frame that is dropped, here or on the line, is asked for again.
        let _ = self.outboxes.get(self.last_port).map(|outbox| outbox.try_send(line));
        Ok(())
    }
}

fn write_all(writer: &Writer, queue: Receiver<Vec<u8>>) {
    for line in queue {
        if let Some(port) = lock(writer).as_mut() {
            // The reader notices a lost port, and says so.
            let _ = port.write_all(&line);
        }
    }
}

impl Reader {
    fn open(&self) -> io::Result<Box<dyn SerialPort>> {
        let builder = serialport::new(&self.path, self.baud).timeout(TIMEOUT);
        // A pseudo-terminal would stay locked after a coordinator was killed.
        #[cfg(unix)]
        let builder = builder.exclusive(false);
        let port = builder.open()?;
        self.set_writer(Some(port.try_clone()?));
        Ok(port)
    }

    fn set_writer(&self, port: Option<Box<dyn SerialPort>>) {
        if let Some(writer) = self.writer.upgrade() {
            *lock(&writer) = port;
        }
    }

    fn run(&self, first: Box<dyn SerialPort>) {
        let mut port = Ok(first);
        while self.writer.strong_count() > 0 {
            if let Ok(Err(cause)) = port.map(|port| self.read_all(port)) {
                self.set_writer(None);
                (self.notes)(&format!("lost {} ({cause}); it is opened again when it is back", self.path));
            }
            std::thread::sleep(RETRY);
            port = self.open();
        }
    }

    fn read_all(&self, mut port: Box<dyn SerialPort>) -> io::Result<()> {
        let (mut decoder, mut bytes) = (Decoder::new(vec![0; encoded_len(MAX_FRAME_LEN.into())]), [0; 1024]);
        while self.writer.strong_count() > 0 {
            let len = match port.read(&mut bytes) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(cause) if matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) => 0,
                outcome => outcome?,
            };
            for &byte in &bytes[..len] {
                let _ = decoder.push(byte).map(|frame| self.frames.try_send((self.number, frame.into())));
            }
        }
        Ok(())
    }
}
