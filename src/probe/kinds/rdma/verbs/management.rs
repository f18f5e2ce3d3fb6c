//! The functions that manage NVSwitches on B200 and B300 systems, which look like InfiniBand ports.

use std::io::ErrorKind;
use std::path::Path;

use crate::probe::kinds::rdma::fabric::Fabric;
use crate::sys::pci::Function;

fn address(device: &Path) -> Option<String> {
    Function::behind(&device.join("device")).map(|function| function.address)
}

/// The marker never changes, so each function is asked once.
pub(super) fn note_marker(device: &Path, fabric: &mut Fabric) {
    let is_new = |function: &Function| !fabric.memory.marked.contains_key(&function.address);
    let Some(function) = Function::behind(&device.join("device")).filter(is_new) else {
        return;
    };
    match function.has_management_marker() {
        Ok(is_marked) => {
            fabric.memory.marked.insert(function.address, is_marked);
        }
        Err(error) => fabric.needs_root |= error.kind() == ErrorKind::PermissionDenied,
    }
}

/// Only some functions of a management card carry the marker, so it covers the whole slot.
pub(super) fn is_management(device: &Path, fabric: &Fabric) -> bool {
    fn slot(address: &str) -> &str {
        address.rsplit_once('.').map_or(address, |(slot, _)| slot)
    }
    let mut marked = fabric.memory.marked.iter().filter(|(_, is_marked)| **is_marked).peekable();
    marked.peek().is_some()
        && address(device).is_some_and(|this| marked.any(|(other, _)| slot(other) == slot(&this)))
}
