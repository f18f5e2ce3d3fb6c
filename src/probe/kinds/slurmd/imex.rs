//! `switch/nvidia_imex` looks for the driver's channels once, when slurmd starts. If they appear
//! only later, every step fails for want of a folder that slurmd would have made.

use std::fs;
use std::path::Path;

use super::files::Unmet;
use crate::sys::pci;

const DEVICES: &str = "/proc/devices";
const CHANNELS: &str = "nvidia-caps-imex-channels";

pub(super) fn examine(is_nvidia: bool) -> Result<(), Unmet> {
    let devices =
        fs::read_to_string(DEVICES).map_err(|error| Unmet::of(Path::new(DEVICES), &error))?;
    let is_card =
        |function: &pci::Function| function.is_display() && function.vendor() == Some(pci::NVIDIA);
    judge(&devices, || is_nvidia || pci::functions(pci::SYSFS.as_ref()).iter().any(is_card))
}

fn judge(devices: &str, has_cards: impl FnOnce() -> bool) -> Result<(), Unmet> {
    let lists = |name| devices.split_whitespace().any(|word| word == name);
    if lists(CHANNELS) || !has_cards() {
        Ok(())
    } else if lists("nvidia-caps") {
        Err(Unmet::Unverified(format!("NVIDIA's driver offers no {CHANNELS}, so jobs get none")))
    } else {
        Err(Unmet::Missing(format!("{DEVICES} lists no {CHANNELS} (is NVIDIA's driver loaded?)")))
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    let _ = judge(text, || true);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_driver_that_is_still_to_come_holds() {
        assert!(matches!(judge("  1 mem\n", || true), Err(Unmet::Missing(_))));
        assert_eq!(judge("  1 mem\n", || false), Ok(()));
        assert_eq!(judge("234 nvidia-caps-imex-channels\n", || true), Ok(()));
        assert!(matches!(
            judge("195 nvidia\n235 nvidia-caps\n", || true),
            Err(Unmet::Unverified(_))
        ));
    }
}
