//! What tells this machine from another that was booted from the same image.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::sysfs;

/// What a machine is called before it has been given its name.
pub(crate) const PLACEHOLDER_NAMES: [&str; 3] = ["localhost", "(none)", ""];
/// A cloud instance keeps its UUID when it is given another type, and so another product name.
const FIRMWARE_FILES: [&str; 4] =
    ["product_uuid", "product_serial", "board_serial", "product_name"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MachineId {
    /// `None` where the firmware gives no UUID.
    firmware: Option<String>,
    machine_id: Option<String>,
    host: Option<String>,
}

impl MachineId {
    pub(crate) fn read() -> Self {
        let firmware =
            FIRMWARE_FILES.map(|name| sysfs::read(&Path::new("/sys/class/dmi/id").join(name)));
        let host = super::hostname().split('.').next().map(str::to_owned);
        Self {
            firmware: firmware[0]
                .is_some()
                .then(|| firmware.map(Option::unwrap_or_default).join(" ")),
            machine_id: sysfs::read(Path::new("/etc/machine-id")),
            host: host.filter(|name| !PLACEHOLDER_NAMES.contains(&name.as_str())),
        }
    }

    /// The firmware decides where it can, since a node may get a new name and id at each boot.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let has_same_name = self.host.as_ref().zip(other.host.as_ref()).is_none_or(|(a, b)| a == b);
        self.firmware == other.firmware
            && (self.firmware.is_some() || (self.machine_id == other.machine_id && has_same_name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(parts: [&str; 3]) -> MachineId {
        let [firmware, machine_id, host] =
            parts.map(|part| (!part.is_empty()).then(|| part.into()));
        MachineId { firmware, machine_id, host }
    }

    #[test]
    fn the_firmware_decides_and_else_the_id_and_the_name() {
        for (then, now, is_same) in [
            (["uuid", "id", "n1"], ["uuid", "new", "dhcp-7"], true),
            (["uuid", "id", "n1"], ["other", "id", "n1"], false),
            (["uuid", "id", "n1"], ["", "id", "n1"], false),
            (["", "id", "n1"], ["", "id", "n1"], true),
            (["", "id", "n1"], ["", "id", ""], true),
            (["", "id", "n1"], ["", "id", "n2"], false),
            (["", "id", "n1"], ["", "new", "n1"], false),
        ] {
            assert_eq!(machine(then).is_same(&machine(now)), is_same, "{then:?} {now:?}");
        }
    }
}
