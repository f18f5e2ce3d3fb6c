//! What a program or a library says of itself. It is only read, so none of its code runs.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfStream, abi};

pub(crate) const MAGIC: &[u8] = &abi::ELFMAGIC;

pub(crate) struct Elf<S: Read + Seek = File>(ElfStream<AnyEndian, S>);

/// What the loader must find.
#[derive(Debug, Default)]
pub(crate) struct Libraries {
    pub(crate) names: Vec<String>,
    /// Where the file says that they are. These may have `$ORIGIN` in them.
    pub(crate) folders: Vec<String>,
}

/// The sort of processor that a file was built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Machine(u16);

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            abi::EM_X86_64 => out.write_str("x86-64"),
            abi::EM_AARCH64 => out.write_str("aarch64"),
            number => write!(out, "ELF machine {number}"),
        }
    }
}

impl Elf {
    /// `None` for any other sort of file.
    pub(crate) fn open(path: &Path) -> io::Result<Option<Self>> {
        // Opening a pipe would block.
        Ok(path.metadata()?.is_file().then(|| File::open(path)).transpose()?.and_then(Self::read))
    }
}

impl<S: Read + Seek> Elf<S> {
    pub(crate) fn read(file: S) -> Option<Self> {
        ElfStream::open_stream(file).ok().map(Self)
    }

    pub(crate) fn machine(&self) -> Machine {
        Machine(self.0.ehdr.e_machine)
    }

    /// `None` for a library, and for a program that needs none.
    pub(crate) fn loader(&mut self) -> Option<PathBuf> {
        let segment = *self.0.segments().iter().find(|segment| segment.p_type == abi::PT_INTERP)?;
        Some(OsStr::from_bytes(until_nul(self.0.segment_data(&segment).ok()?)).into())
    }

    pub(crate) fn libraries(&mut self) -> Option<Libraries> {
        let entries: Vec<_> = self.0.dynamic().ok()??.iter().collect();
        let sections = self.0.section_headers();
        let link = sections.iter().find(|section| section.sh_type == abi::SHT_DYNAMIC)?.sh_link;
        let strings = *sections.get(link as usize)?;
        let strings = self.0.section_data_as_strtab(&strings).ok()?;
        let texts = |tag| {
            let tagged = entries.iter().filter(move |entry| entry.d_tag == tag);
            tagged.filter_map(|entry| strings.get(entry.d_val().try_into().ok()?).ok())
        };
        let folders = texts(abi::DT_RUNPATH).chain(texts(abi::DT_RPATH));
        Some(Libraries {
            names: texts(abi::DT_NEEDED).map(Into::into).collect(),
            folders: folders.flat_map(|list| list.split(':')).map(Into::into).collect(),
        })
    }

    /// The Slurm that a plugin was built for, such as `[24, 11, 5]`.
    pub(crate) fn plugin_version(&mut self) -> Option<[u8; 3]> {
        let bytes = self.constant("plugin_version")?.first_chunk()?;
        let [_, major, minor, micro] = u32::from_ne_bytes(*bytes).to_be_bytes();
        Some([major, minor, micro])
    }

    /// Such as `task/cgroup`.
    pub(crate) fn plugin_type(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(until_nul(self.constant("plugin_type")?)).into())
    }

    fn constant(&mut self, name: &str) -> Option<&[u8]> {
        let (symbols, names) = self.0.dynamic_symbol_table().ok()??;
        let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
        let symbol =
            defined.find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|n| n == name))?;
        let mut part = *self.0.section_headers().get(usize::from(symbol.st_shndx))?;
        part.sh_offset = part.sh_offset.checked_add(symbol.st_value.checked_sub(part.sh_addr)?)?;
        part.sh_size = symbol.st_size;
        Some(self.0.section_data(&part).ok()?.0)
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(input: &[u8]) {
    if let Some(mut file) = Elf::read(io::Cursor::new(input)) {
        let _ = (file.loader(), file.libraries(), file.plugin_version(), file.plugin_type());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_names_its_loader_and_libraries_and_is_no_plugin() {
        let mut shell = Elf::open("/bin/sh".as_ref()).unwrap().unwrap();
        assert!(shell.loader().unwrap().exists());
        assert!(shell.libraries().unwrap().names.contains(&"libc.so.6".to_owned()));
        assert_eq!(shell.plugin_version(), None);
        assert!(Elf::open("/etc/passwd".as_ref()).unwrap().is_none());
    }
}
