//! InfiniBand partitions. The subnet manager may give a port its keys after it has become active.

use std::path::Path;

use crate::probe::kinds::rdma::fabric::{Memory, Port};
use crate::sys::sysfs::{entries, hexadecimal};
use crate::text;

/// Set for a full member. Either kind of member has the key.
const MEMBERSHIP: u16 = 0x8000;
pub(crate) const DEFAULT: u16 = 0x7fff;

/// Reads `pkey`. TOML hands a number such as 0x8001 over in decimal.
pub(crate) fn parse(text: &str) -> Result<u16, String> {
    let key = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16).ok(),
        None if text.len() == 4 && text.starts_with(['0', '8']) => {
            return Err(format!(
                "which could be decimal or hexadecimal; write it as in \"0x{text}\""
            ));
        }
        None => text.parse().ok(),
    };
    (key.filter(|key| key & !MEMBERSHIP != 0))
        .ok_or_else(|| "expected a P_Key such as \"0x8001\"".to_owned())
}

fn read(file: &Path) -> Option<u16> {
    u16::try_from(hexadecimal(file)?).ok().filter(|key| key & !MEMBERSHIP != 0)
}

pub(crate) fn are_same(a: u16, b: u16) -> bool {
    (a ^ b) & !MEMBERSHIP == 0
}

/// Those before the first gap in the table.
pub(super) fn first_few(port: &Path) -> Vec<u16> {
    entries(&port.join("pkeys")).iter().map_while(|(_, file)| read(file)).collect()
}

pub(super) fn fault(
    wanted: u16,
    port: &Port,
    folder: &Path,
    memory: &mut Memory,
) -> Option<String> {
    let known = memory.pkey_files.get(&port.to_string());
    if known.and_then(|file| read(file)).is_some_and(|key| are_same(key, wanted)) {
        return None;
    }
    let mut others = Vec::new();
    for (_, file) in entries(&folder.join("pkeys")) {
        match read(&file) {
            Some(key) if are_same(key, wanted) => {
                memory.pkey_files.insert(port.to_string(), file);
                return None;
            }
            other => others.extend(other.map(|key| format!("{key:#06x}"))),
        }
    }
    let found = if others.is_empty() { "none".to_owned() } else { text::abridged(others, ", ") };
    Some(format!(
        "lacks the P_Key {wanted:#06x}, and has {found} (see the subnet manager's partitions)"
    ))
}
