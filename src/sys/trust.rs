//! Whether root may take orders from a file.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

const MAX_LINKS: usize = 40;

/// If this is root and another user could have written or replaced `path`, says how.
pub(crate) fn reason_to_distrust(path: &Path) -> Option<String> {
    let path = std::path::absolute(path).ok().filter(|_| nix::unistd::geteuid().is_root())?;
    let mut links = 0;
    weak_step(&path, &mut links)
}

fn weak_step(path: &Path, links: &mut usize) -> Option<String> {
    path.ancestors().find_map(|step| {
        let (file, shown) = (step.symlink_metadata().ok()?, step.display());
        if file.uid() != 0 {
            return Some(format!("{shown} belongs to user {}", file.uid()));
        }
        if file.is_symlink() {
            *links += 1;
            let target = step.parent()?.join(step.read_link().ok()?);
            return (*links <= MAX_LINKS).then(|| weak_step(&target, links))?;
        }
        // In a sticky folder such as /tmp, nobody else can replace what root owns.
        let is_guarded = file.is_dir() && file.mode() & libc::S_ISVTX != 0;
        let for_group = file.mode() & libc::S_IWGRP != 0 && file.gid() != 0;
        let for_all = file.mode() & libc::S_IWOTH != 0;
        ((for_group || for_all) && !is_guarded)
            .then(|| format!("{shown} is writable by other users"))
    })
}
