//! The minion's programs that the master can hand out, one for each architecture.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The machine in a little-endian ELF header of 64 bits, and what `uname -m` says on a host that runs it.
const ARCHITECTURES: [(u16, &str); 4] = [(0x3e, "x86_64"), (0xb7, "aarch64"), (0xf3, "riscv64"), (0x15, "ppc64le")];

/// What `uname -m` says on the hosts that can run this file.
pub fn architecture(binary: &Path) -> Result<&'static str, String> {
    let mut header = [0; 20];
    let read = File::open(binary).and_then(|mut file| file.read_exact(&mut header));
    read.map_err(|error| format!("cannot read {}: {error}", binary.display()))?;
    let fits = |machine: &u16| header.starts_with(b"\x7fELF\x02\x01") && header.ends_with(&machine.to_le_bytes());
    let known = ARCHITECTURES.iter().find(|(machine, _)| fits(machine));
    known.map(|(_, name)| *name).ok_or_else(|| format!("{} is no program for a 64-bit Linux", binary.display()))
}

/// The files, by their architectures.
#[derive(Clone, Serialize, Deserialize)]
pub struct Binaries(pub BTreeMap<String, PathBuf>);

impl Binaries {
    /// Takes `minion` beside this program, and then the listed files, each of which replaces an earlier one of its kind.
    pub fn find<'a>(listed: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self, String> {
        let beside = std::env::current_exe().unwrap_or_default().with_file_name("minion");
        let mut found = BTreeMap::new();
        for path in beside.is_file().then(|| beside.clone()).into_iter().chain(listed.into_iter().cloned()) {
            found.insert(architecture(&path)?.to_owned(), path);
        }
        if found.is_empty() {
            return Err(format!(
                "the minion's program is not at {}\nhint: install it there, or name it in `minion_binaries` or with --minion-binary",
                beside.display()
            ));
        }
        Ok(Self(found))
    }
}
