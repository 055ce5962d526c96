//! What a file has besides its owner and mode: the flags of `chattr`, and an SELinux label.

use brine_proto::{Map, Value};
use rustix::fs::{IFlags, XattrFlags};
use rustix::io::Errno;

use crate::change::{Effect, HostChange};
use crate::error::{Error, Result};
use crate::handle::{Host, Writer};
use crate::path::RealPath;

const LETTERS: [(char, u32); 13] = [
    ('s', 0x1),
    ('u', 0x2),
    ('c', 0x4),
    ('S', 0x8),
    ('i', 0x10),
    ('a', 0x20),
    ('d', 0x40),
    ('A', 0x80),
    ('j', 0x4000),
    ('t', 0x8000),
    ('D', 0x1_0000),
    ('T', 0x2_0000),
    ('C', 0x80_0000),
];
const SELINUX: &str = "security.selinux";
const LABEL_PARTS: [&str; 4] = ["seuser", "serole", "setype", "serange"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u32);

impl Flags {
    fn all() -> u32 {
        LETTERS.iter().fold(0, |all, (_, bit)| all | bit)
    }

    /// The error lists the letters that are allowed.
    pub fn from_letters(letters: &str) -> Result<Self, String> {
        // `e` only says how the file system stores the file, and cannot be set.
        let flag = |letter| {
            LETTERS.iter().find(|(known, _)| *known == letter).map(|(_, bit)| *bit).or((letter == 'e').then_some(0))
        };
        let bits = letters.chars().try_fold(0, |bits, letter| Some(bits | flag(letter)?));
        bits.map(Self).ok_or_else(|| format!("must be letters out of {}", Self(Self::all()).letters()))
    }

    pub fn letters(self) -> String {
        LETTERS.iter().filter(|(_, bit)| self.0 & bit != 0).map(|(letter, _)| letter).collect()
    }
}

impl Host {
    pub fn flags(&self, path: &RealPath) -> Result<Flags> {
        let flags = path.open_file().and_then(|file| Ok(rustix::fs::ioctl_getflags(file)?));
        Ok(Flags(flags.map_err(|cause| Error::cannot("read the attributes of", path, cause))?.bits() & Flags::all()))
    }

    /// Empty if the file has none.
    pub fn selinux_label(&self, path: &RealPath) -> Result<String> {
        let mut label = [0; 1024];
        match rustix::fs::lgetxattr(&**path, SELINUX, &mut label[..]) {
            Ok(length) => Ok(String::from_utf8_lossy(&label[..length]).trim_end_matches('\0').to_owned()),
            Err(Errno::NODATA | Errno::NOENT) => Ok(String::new()),
            Err(cause) => Err(Error::cannot("read the SELinux label of", path, cause)),
        }
    }
}

/// `label` with the `seuser`, `serole`, `setype` and `serange` that `parts` gives.
pub fn relabelled(label: &str, parts: &Map) -> String {
    let old = if label.is_empty() { "system_u:object_r:default_t:s0" } else { label };
    let new = old
        .splitn(4, ':')
        .zip(LABEL_PARTS)
        .map(|(old, key)| parts.get(key).map_or_else(|| old.to_owned(), Value::to_string));
    new.collect::<Vec<_>>().join(":")
}

pub enum Label {
    Flags(RealPath, Flags),
    Selinux(RealPath, Map),
}

impl HostChange for Label {
    fn describe(&self) -> String {
        match self {
            Self::Flags(path, flags) => format!("set flags of {} to {:?}", path.display(), flags.letters()),
            Self::Selinux(path, _) => format!("set SELinux label of {}", path.display()),
        }
    }

    fn apply(&self, host: &Writer, _: &mut Map) -> Result<()> {
        match self {
            Self::Flags(path, flags) => {
                let set = path.open_file().and_then(|file| {
                    let others = rustix::fs::ioctl_getflags(&file)?.bits() & !Flags::all();
                    Ok(rustix::fs::ioctl_setflags(&file, IFlags::from_bits_retain(others | flags.0))?)
                });
                set.map_err(|cause| Error::cannot("set the attributes of", path, cause))
            }
            Self::Selinux(path, parts) => {
                let label = relabelled(&host.selinux_label(path)?, parts) + "\0";
                let set = path
                    .open_file()
                    .and_then(|file| Ok(rustix::fs::fsetxattr(file, SELINUX, label.as_bytes(), XattrFlags::empty())?));
                set.map_err(|cause| Error::cannot("set the SELinux label of", path, cause))
            }
        }
    }

    fn effect(&self) -> Effect<'_> {
        let (Self::Flags(path, _) | Self::Selinux(path, _)) = self;
        Effect::Path(path)
    }
}
