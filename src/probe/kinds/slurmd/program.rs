//! Whether the kernel would execute a program. Slurm does not fall back to a shell.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::files::{Depth, Files, Unmet, all_met, missing_unless};
use super::libraries;
use crate::sys::{self, elf};

/// How much of a script's first line the kernel reads.
const HEAD_BYTES: u64 = 256;
/// How many scripts the kernel follows, where one is the interpreter of another.
const MAX_SCRIPTS: usize = 5;
/// Where `env` looks if there is no `PATH`.
const DEFAULT_PATH: [&str; 2] = ["/bin", "/usr/bin"];

#[derive(Debug, PartialEq, Eq)]
enum Format<'a> {
    Elf,
    Script {
        interpreter: &'a Path,
        /// The program that the interpreter is to find, if that is `env`.
        sought: Option<&'a Path>,
    },
    /// binfmt_misc may know it.
    Other,
}

/// By a file's first bytes. The error says why it cannot run.
fn format(head: &[u8]) -> Result<Format<'_>, &'static str> {
    let Some(script) = head.strip_prefix(b"#!") else {
        return match head {
            _ if head.starts_with(elf::MAGIC) => Ok(Format::Elf),
            [] => Err("is empty"),
            [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                Err("begins with a byte order mark, and not with #!")
            }
            _ if head.contains(&0) => Ok(Format::Other),
            _ => Err("does not begin with a line such as #!/bin/sh"),
        };
    };
    let line = script.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
    let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let interpreter = words.next().ok_or("names no interpreter after its #!")?;
    let (argument, is_env) = (words.next(), interpreter.ends_with(b"/env"));
    let is_plain = |word: &&[u8]| !word.starts_with(b"-") && !word.contains(&b'=');
    let sought = argument.filter(|word| is_env && is_plain(word) && words.next().is_none());
    // Others, such as perl, pass over a carriage return among their options.
    let minds_line_end = argument.is_none() || sought.is_some() || interpreter.ends_with(b"sh");
    if line.ends_with(b"\r") && minds_line_end {
        return Err("has Windows line ends (convert it with dos2unix)");
    }
    let path = |bytes| Path::new(OsStr::from_bytes(bytes));
    Ok(Format::Script { interpreter: path(interpreter), sought: sought.map(path) })
}

/// With `has_path`, it runs with a `PATH` that we do not know.
pub(super) fn examine(path: &Path, has_path: bool, files: &Files<'_>) -> Result<(), Unmet> {
    follow(path, has_path, MAX_SCRIPTS, files)
}

fn follow(path: &Path, has_path: bool, scripts: usize, files: &Files<'_>) -> Result<(), Unmet> {
    let file = files.metadata(path)?;
    missing_unless(file.is_file() && file.mode() & 0o111 != 0, path, "is not an executable file")?;
    files.allows_execution(path)?;
    let mut head = Vec::new();
    files.call(path, |path| File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head))?;
    let shown = path.display();
    match format(&head).map_err(|problem| Unmet::Missing(format!("{shown} {problem}")))? {
        Format::Elf if matches!(files, Files::Local(_, Depth::WithoutLibraries)) => Ok(()),
        Format::Elf => libraries::of_program(path, files),
        Format::Other => Err(Unmet::Unverified(format!("{shown} is no script and no ELF file"))),
        // A relative one depends on the working folder.
        Format::Script { interpreter, .. } if interpreter.is_relative() => {
            Err(Unmet::Unverified(format!("the interpreter of {shown} has no absolute path")))
        }
        Format::Script { interpreter, sought } => {
            missing_unless(scripts > 0, path, "is one of too many scripts that run each other")?;
            let run = |program: &Path| follow(program, has_path, scripts - 1, files);
            let found = run(interpreter).and_then(|()| match sought.filter(|_| !has_path) {
                Some(name) => run(&find_without_path(name, files)?),
                None => Ok(()),
            });
            found.map_err(|unmet| match unmet {
                Unmet::Missing(problem) => {
                    Unmet::Missing(format!("{shown} lacks its interpreter: {problem}"))
                }
                other => other,
            })
        }
    }
}

fn find_without_path(name: &Path, files: &Files<'_>) -> Result<PathBuf, Unmet> {
    for path in DEFAULT_PATH.map(|folder| Path::new(folder).join(name)) {
        if files.exists(&path)? {
            return Ok(path);
        }
    }
    let folders = DEFAULT_PATH.join(" or ");
    Err(Unmet::Missing(format!("{} is not in {folders}, and Slurm sets no PATH", name.display())))
}

pub(super) fn examine_all(pattern: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    let fixed = sys::glob::fixed_part(pattern);
    if fixed == pattern {
        return examine(pattern, false, files);
    }
    files.call(fixed, |folder| folder.read_dir().map(drop))?;
    let matches = files.glob(pattern)?;
    missing_unless(!matches.is_empty(), pattern, "matches nothing")?;
    all_met(matches.iter().map(|path| examine(path, false, files)))
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    let _ = format(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_line_is_read_as_the_kernel_reads_it() {
        let script = |interpreter: &'static str, sought: Option<&'static str>| {
            Ok(Format::Script { interpreter: interpreter.as_ref(), sought: sought.map(Path::new) })
        };
        assert_eq!(format(b"#! \t/bin/sh -e\nexit\r\n"), script("/bin/sh", None));
        assert_eq!(format(b"#!/usr/bin/env bash"), script("/usr/bin/env", Some("bash")));
        assert_eq!(format(b"#!/usr/bin/env -S a b\n"), script("/usr/bin/env", None));
        assert_eq!(format(b"#!/usr/bin/perl -w\r\n"), script("/usr/bin/perl", None));
        assert_eq!(format(b"MZ\0"), Ok(Format::Other));
        for (head, problem) in [
            ("#!/usr/bin/perl\r\n", "Windows"),
            ("#!/bin/bash -e\r\n", "Windows"),
            ("#!/usr/bin/env python3\r\n", "Windows"),
            ("\u{feff}#!/bin/sh\n", "byte order mark"),
            ("\n#!/bin/sh\n", "does not begin"),
            ("#!\n", "no interpreter"),
            ("", "empty"),
        ] {
            assert!(format(head.as_bytes()).unwrap_err().contains(problem), "{head:?}");
        }
    }
}
