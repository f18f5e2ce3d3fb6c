//! Slurm's own library, used without its headers: every pointer stays opaque, so one build serves
//! each release. It may call `exit` and reads its configuration once, so only a worker loads it.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::{io, mem, slice};

/// Includes nodes that are only in hidden partitions.
const SHOW_ALL: u16 = 1;

type Init = unsafe extern "C" fn(*const c_char);
type LoadNode = unsafe extern "C" fn(*mut *mut c_void, *const c_char, u16) -> c_int;
type PrintNodes = unsafe extern "C" fn(*mut libc::FILE, *mut c_void, c_int);
type Describe = unsafe extern "C" fn(c_int) -> *const c_char;

/// A handle for `dlsym`. The library is never unloaded.
pub(crate) struct Library(*mut c_void);

impl Library {
    /// What this process has loaded already, which in slurmd includes the library.
    pub(crate) const IN_PROCESS: Self = Self(libc::RTLD_DEFAULT);

    pub(crate) fn open(path: &Path) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string. Slurm's plugins need the library's symbols to be global.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
        (!handle.is_null()).then_some(Self(handle))
    }

    fn symbol(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is valid, and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0, name.as_ptr()) }).map(NonNull::as_ptr)
    }

    /// The path of slurm.conf that is compiled in.
    pub(crate) fn default_conf(&self) -> Option<PathBuf> {
        let variable = self.symbol(c"default_slurm_config_file")?.cast::<*const c_char>();
        // SAFETY: in every release this is a `char *` that points to a string constant.
        let path = unsafe { CStr::from_ptr((*variable).as_ref()?) };
        Some(OsStr::from_bytes(path.to_bytes()).into())
    }

    /// What `scontrol show node` prints, a NUL, and what it prints with `--oneliner`, each after
    /// one line of heading. Or else Slurm's words for the error.
    /// `None` if the library lacks a function. For one call in the life of a worker process.
    pub(crate) fn show_node(
        &self,
        name: &str,
        environment: &[(String, Option<String>)],
    ) -> Option<Result<Vec<u8>, String>> {
        let name = CString::new(name).ok()?;
        // SAFETY: slurm.h and slurm_errno.h declare them so in every release, but for what the
        // pointers point to.
        let (init, load, print, describe) = unsafe {
            (
                mem::transmute::<*mut c_void, Init>(self.symbol(c"slurm_init")?),
                mem::transmute::<*mut c_void, LoadNode>(self.symbol(c"slurm_load_node_single")?),
                mem::transmute::<*mut c_void, PrintNodes>(
                    self.symbol(c"slurm_print_node_info_msg")?,
                ),
                mem::transmute::<*mut c_void, Describe>(self.symbol(c"slurm_strerror")?),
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
        let mut nodes = ptr::null_mut();
        // SAFETY: NULL asks for the usual configuration, the name is a C string, and `describe`
        // gives a string that is not freed.
        unsafe {
            init(ptr::null());
            if load(&mut nodes, name.as_ptr(), SHOW_ALL) != 0 {
                let code = io::Error::last_os_error().raw_os_error().unwrap_or_default();
                return Some(Err(CStr::from_ptr(describe(code).as_ref()?)
                    .to_string_lossy()
                    .into()));
            }
        }
        let (mut text, mut length) = (ptr::null_mut(), 0);
        // SAFETY: `nodes` is what `load` gave. Closing the stream leaves `length` bytes at `text`.
        // Neither is freed, since the process is about to end.
        unsafe {
            let stream = NonNull::new(libc::open_memstream(&mut text, &mut length))?.as_ptr();
            print(stream, nodes, 0);
            libc::fputc(0, stream);
            print(stream, nodes, 1);
            libc::fclose(stream);
            let bytes = slice::from_raw_parts(NonNull::new(text)?.as_ptr().cast(), length);
            Some(Ok(bytes.to_vec()))
        }
    }
}

/// The Slurm that a plugin was built for. Only a worker may load one.
pub(crate) fn plugin_version(path: &Path) -> Result<[u8; 3], String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the path is a C string. Lazily, the plugin needs none of Slurm's functions.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
    if handle.is_null() {
        // SAFETY: after a failure, dlerror gives a C string that lasts until this thread's next call.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned());
    }
    let number = Library(handle).symbol(c"plugin_version").ok_or("it is no plugin of Slurm's")?;
    // SAFETY: every plugin of Slurm's defines it as a `uint32_t`.
    let [_, major, minor, micro] = unsafe { *number.cast::<u32>() }.to_be_bytes();
    Ok([major, minor, micro])
}
