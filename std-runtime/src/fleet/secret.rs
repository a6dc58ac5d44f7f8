//! A private run's secret, and the file that keeps it for a resume.

use std::path::{Path, PathBuf};

use fedkern::Purpose;
use zeroize::Zeroizing;

use super::key::random_secret;
use crate::base::disk::{Directory, DiskFile};
use crate::base::{Error, Result};
use crate::round::checkpoint::{self, Manifest};
use crate::round::{Draws, Secret};

/// In the checkpoint's folder. It holds the secret, and then that one's checksum.
const FILE: &str = "secret";
const SECRET_LEN: usize = 32;
const FILE_LEN: usize = SECRET_LEN + size_of::<u32>();
const SECTION: &str = "secret_fingerprint";
const FINGERPRINT_LEN: usize = 8;

/// It has a secret from the start, so no draw can ever follow the seed.
pub(super) struct KeptSecret {
    secret: Secret,
    /// On a resume, that of the secret which the checkpoint's rounds followed.
    saved_fingerprint: Option<Vec<u8>>,
}

impl KeptSecret {
    /// A new one, from the system's randomness.
    pub fn generate() -> Result<Self> {
        let secret = Secret(Zeroizing::new(random_secret()?.0));
        Ok(Self { secret, saved_fingerprint: None })
    }

    /// Where it lies in a run's folder.
    pub fn path_in(run: &Path) -> PathBuf {
        run.join(checkpoint::FOLDER).join(FILE)
    }

    pub fn get(&self) -> &Secret {
        &self.secret
    }

    pub fn save(&self, manifest: &mut Manifest) {
        manifest.put(SECTION, fingerprint(&self.secret));
    }

    pub fn restore(&mut self, manifest: &mut Manifest) -> Result<()> {
        self.saved_fingerprint = Some(manifest.take_sized(SECTION, FINGERPRINT_LEN)?);
        Ok(())
    }

    /// Takes up the secret in a checkpoint's folder. Only a run that has released no round may write its own there.
    pub fn open(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        let directory = Directory::open(folder)?;
        if path.try_exists().map_err(Error::file("read", &path))? {
            self.secret = read(&path)?;
        } else if self.saved_fingerprint.is_none() {
            directory.replace_private(FILE, &file_bytes(&self.secret)[..])?;
        } else {
            return Err(Error::damaged(&path, "it is missing, and a private run cannot go on without it"));
        }
        if self.saved_fingerprint.as_ref().is_some_and(|saved| *saved != fingerprint(&self.secret)) {
            return Err(Error::damaged(&path, "it is the secret of another run"));
        }
        // On a resume too: a kill may have come before the sync of the manifest whose model is about to be offered.
        directory.sync().map(drop)
    }
}

/// Words of round 0, which no run has. They tell nothing of the secret, or of any other round's.
fn fingerprint(secret: &Secret) -> Vec<u8> {
    let mut draws = Draws::new(Some(secret), 0, Purpose::User, 0);
    std::iter::repeat_with(|| draws.word()).flat_map(u32::to_le_bytes).take(FINGERPRINT_LEN).collect()
}

fn file_bytes(secret: &Secret) -> Zeroizing<[u8; FILE_LEN]> {
    let mut bytes = Zeroizing::new([0; FILE_LEN]);
    bytes[..SECRET_LEN].copy_from_slice(&secret.0[..]);
    bytes[SECRET_LEN..].copy_from_slice(&crc32fast::hash(&secret.0[..]).to_le_bytes());
    bytes
}

/// No message quotes the file, as even a damaged one is a secret.
fn read(path: &Path) -> Result<Secret> {
    let file = DiskFile::readable(path.into())?;
    let len = file.size()?;
    if len != FILE_LEN as u64 {
        return Err(Error::damaged(path, format!("it has {len} bytes, not {FILE_LEN}")));
    }
    let mut bytes = Zeroizing::new([0; FILE_LEN]);
    file.read_at(0, &mut bytes[..]).map_err(Error::file("read", path))?;
    let mut secret = Secret(Zeroizing::new([0; SECRET_LEN]));
    secret.0.copy_from_slice(&bytes[..SECRET_LEN]);
    if file_bytes(&secret) != bytes {
        return Err(Error::damaged(path, "its checksum is wrong"));
    }
    Ok(secret)
}
