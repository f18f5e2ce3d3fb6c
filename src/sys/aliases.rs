//! The other names of a host, as the system's resolver knows them.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ptr;

use nix::sys::socket::{SockaddrLike, SockaddrStorage};

unsafe extern "C" {
    fn gethostbyname_r(
        name: *const c_char,
        entry: *mut libc::hostent,
        buffer: *mut c_char,
        size: usize,
        result: *mut *mut libc::hostent,
        error: *mut c_int,
    ) -> c_int;
}

/// The canonical name and the aliases of `host`, and the names of its addresses. May wait for DNS.
pub(crate) fn host_aliases(host: &str) -> Vec<String> {
    let mut addresses: Vec<_> = (host, 0).to_socket_addrs().into_iter().flatten().collect();
    if addresses.is_empty() {
        return Vec::new();
    }
    addresses.dedup();
    let mut names = forward_names(host).unwrap_or_default();
    let after_canonical = names.len().min(1);
    names.splice(after_canonical..after_canonical, addresses.into_iter().filter_map(reverse_name));
    names
}

fn forward_names(host: &str) -> Option<Vec<String>> {
    let host = CString::new(host).ok()?;
    let mut entry = MaybeUninit::uninit();
    let mut buffer = vec![0; 16 << 10];
    let (mut found, mut error) = (ptr::null_mut(), 0);
    // SAFETY: all pointers are valid for the call. On success `found` points at `entry`, whose name
    // and NULL-terminated list of aliases lie in `buffer`; both outlive the reads.
    unsafe {
        let (space, size) = (buffer.as_mut_ptr(), buffer.len());
        gethostbyname_r(host.as_ptr(), entry.as_mut_ptr(), space, size, &mut found, &mut error);
        let found = found.as_ref()?;
        let aliases = (0..).map(|index| *found.h_aliases.add(index));
        let names = [found.h_name].into_iter().chain(aliases).take_while(|name| !name.is_null());
        Some(names.map(|name| CStr::from_ptr(name).to_string_lossy().into_owned()).collect())
    }
}

fn reverse_name(address: SocketAddr) -> Option<String> {
    let address = SockaddrStorage::from(address);
    let mut name = [0u8; libc::NI_MAXHOST as usize];
    // SAFETY: `address` and `name` are as long as the call is told, and no service is asked for.
    let status = unsafe {
        let (text, size) = (name.as_mut_ptr().cast(), libc::NI_MAXHOST);
        libc::getnameinfo(
            address.as_ptr(),
            address.len(),
            text,
            size,
            ptr::null_mut(),
            0,
            libc::NI_NAMEREQD,
        )
    };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?;
    Some(name.to_string_lossy().into_owned())
}
