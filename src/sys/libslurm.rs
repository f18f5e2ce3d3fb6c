//! Slurm's own library, used without its headers: every pointer stays opaque, so one build serves
//! each release. It may call `exit` and reads its configuration once, so only a worker loads it.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::{io, slice};

use libloading::os::unix::{self as loader, RTLD_GLOBAL, RTLD_LAZY};

/// Includes nodes that are only in hidden partitions.
const SHOW_ALL: u16 = 1;
const MULTIPLE_SLURMD: u32 = 1 << 7;

type ClusterFlags = unsafe extern "C" fn() -> u32;
type StartPlugin = unsafe extern "C" fn() -> c_int;
type Init = unsafe extern "C" fn(*const c_char);
type LoadNode = unsafe extern "C" fn(*mut *mut c_void, *const c_char, u16) -> c_int;
type PrintNodes = unsafe extern "C" fn(*mut libc::FILE, *mut c_void, c_int);
type Describe = unsafe extern "C" fn(c_int) -> *const c_char;

/// It is never unloaded, so its symbols stay valid.
pub(crate) struct Library(ManuallyDrop<loader::Library>);

impl Library {
    /// What this process has loaded already, which in slurmd includes the library.
    pub(crate) fn in_process() -> Self {
        Self(ManuallyDrop::new(loader::Library::this()))
    }

    /// Slurm's plugins need the library's symbols to be global, and slurmd's own to be left open.
    pub(crate) fn open(path: &Path) -> Option<Self> {
        // SAFETY: the initialisers are those that slurmd runs too, and here they run in a worker.
        let library = unsafe { loader::Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
        Some(Self(ManuallyDrop::new(library.ok()?)))
    }

    /// # Safety
    ///
    /// `T` must be the function's type, or a pointer to the variable's.
    unsafe fn symbol<T: Copy>(&self, name: &CStr) -> Option<T> {
        // SAFETY: the caller vouches for the type. A null symbol becomes `None`.
        *unsafe { self.0.get::<Option<T>>(name.to_bytes_with_nul()) }.ok()?
    }

    /// The path of slurm.conf that is compiled in.
    pub(crate) fn default_conf(&self) -> Option<PathBuf> {
        // SAFETY: in every release this is a `char *` that points to a string constant.
        let path = unsafe {
            let variable = self.symbol::<NonNull<*const c_char>>(c"default_slurm_config_file")?;
            CStr::from_ptr(variable.read().as_ref()?)
        };
        Some(OsStr::from_bytes(path.to_bytes()).into())
    }

    /// Whether this Slurm was built with `--enable-multiple-slurmd`, as Debian's is.
    pub(crate) fn allows_multiple_slurmd(&self) -> Option<bool> {
        // SAFETY: every release declares it so, and it only returns a constant.
        let flags = unsafe { self.symbol::<ClusterFlags>(c"slurmdb_setup_cluster_flags")?() };
        Some(flags & MULTIPLE_SLURMD != 0)
    }

    /// Whether the plugin that this is starts. Only for one that needs no configuration for that.
    pub(crate) fn starts_as_plugin(&self) -> Option<bool> {
        // SAFETY: every plugin of Slurm's declares it so.
        Some(unsafe { self.symbol::<StartPlugin>(c"init")?() } == 0)
    }

    /// For each node, what `scontrol show node` prints and what it prints with `--oneliner`, each
    /// between one line of heading and a NUL. Or else Slurm's words for the error.
    /// `None` if the library lacks a function. For one call in the life of a worker process.
    pub(crate) fn show_nodes(
        &self,
        names: &[String],
        environment: &[(String, Option<String>)],
    ) -> Option<Result<Vec<u8>, String>> {
        // SAFETY: slurm.h and slurm_errno.h declare them so in every release, but for what the
        // pointers point to.
        let (init, load, print, describe) = unsafe {
            (
                self.symbol::<Init>(c"slurm_init")?,
                self.symbol::<LoadNode>(c"slurm_load_node_single")?,
                self.symbol::<PrintNodes>(c"slurm_print_node_info_msg")?,
                self.symbol::<Describe>(c"slurm_strerror")?,
            )
        };
        for (key, value) in environment {
            // SAFETY: a worker's only other thread waits in `poll`, and reads no variable.
            unsafe {
                match value {
                    Some(value) => std::env::set_var(key, value),
                    None => std::env::remove_var(key),
                }
            }
        }
        // SAFETY: NULL asks for the usual configuration.
        unsafe { init(ptr::null()) };
        let mut loaded = Vec::new();
        for name in names {
            let (name, mut nodes) = (CString::new(name.as_str()).ok()?, ptr::null_mut());
            // SAFETY: the name is a C string, and `describe` gives a string that is not freed.
            unsafe {
                if load(&mut nodes, name.as_ptr(), SHOW_ALL) != 0 {
                    let code = io::Error::last_os_error().raw_os_error().unwrap_or_default();
                    let words = CStr::from_ptr(describe(code).as_ref()?);
                    return Some(Err(words.to_string_lossy().into()));
                }
            }
            loaded.push(nodes);
        }
        let (mut text, mut length) = (ptr::null_mut(), 0);
        // SAFETY: `nodes` is what `load` gave. Closing the stream leaves `length` bytes at `text`.
        // Neither is freed, since the process is about to end.
        unsafe {
            let stream = NonNull::new(libc::open_memstream(&mut text, &mut length))?.as_ptr();
            for (nodes, is_one_line) in
                loaded.into_iter().flat_map(|nodes| [(nodes, 0), (nodes, 1)])
            {
                print(stream, nodes, is_one_line);
                libc::fputc(0, stream);
            }
            libc::fclose(stream);
            let bytes = slice::from_raw_parts(NonNull::new(text)?.as_ptr().cast(), length);
            Some(Ok(bytes.to_vec()))
        }
    }
}
