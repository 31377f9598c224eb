//! NVIDIA's nvJitLink, loaded at run time and used for one thing: to turn LTO IR into PTX.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::job::{Job, placeholder};
use super::{Product, Said};

const INPUT_LTOIR: c_int = 3;
const INPUT_FATBIN: c_int = 4;
const FIRST_WITH_CACHE: (u32, u32) = (12, 6);

type Handle = *mut c_void;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

pub struct NvJitLink {
    create: unsafe extern "C" fn(*mut Handle, u32, *const *const c_char) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    add_data: unsafe extern "C" fn(Handle, c_int, *const u8, usize, *const c_char) -> c_int,
    complete: unsafe extern "C" fn(Handle) -> c_int,
    ptx: (GetSize, GetText),
    error_log: (GetSize, GetText),
    has_own_cache: bool,
    _library: Library,
}

impl NvJitLink {
    pub fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: this is the toolkit's own library, and the types are those of nvJitLink.h. It stays mapped
        // after closing, since it registers handlers that run at exit.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE)?;
            let mut version = (0, 0);
            library.get::<unsafe extern "C" fn(*mut u32, *mut u32) -> c_int>("nvJitLinkVersion")?(
                &mut version.0,
                &mut version.1,
            );
            Ok(NvJitLink {
                has_own_cache: version >= FIRST_WITH_CACHE,
                create: *library.get("nvJitLinkCreate")?,
                destroy: *library.get("nvJitLinkDestroy")?,
                add_data: *library.get("nvJitLinkAddData")?,
                complete: *library.get("nvJitLinkComplete")?,
                ptx: (*library.get("nvJitLinkGetLinkedPtxSize")?, *library.get("nvJitLinkGetLinkedPtx")?),
                error_log: (*library.get("nvJitLinkGetErrorLogSize")?, *library.get("nvJitLinkGetErrorLog")?),
                _library: library,
            })
        }
    }

    /// The file that the dynamic loader took.
    pub fn path(&self) -> Option<PathBuf> {
        // SAFETY: zeros are a valid `Dl_info`, and on success its name is a C string that lasts as long as the library.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            let is_found = libc::dladdr(self.create as *const c_void, &mut info) != 0;
            is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
        }
    }

    /// Optimises the inputs together. Each is LTO IR, bare or alone in a fatbin.
    pub fn to_ptx(&self, Job { options, inputs: modules, .. }: &Job) -> Said<Product> {
        let c_string = |bytes: &[u8]| CString::new(bytes).map_err(|_| "an option holds a NUL byte".to_string());
        let options = [&b"-lto"[..], b"-ptx"]
            .into_iter()
            .chain(self.has_own_cache.then_some(&b"-no-cache"[..]))
            .chain(options.iter().map(Vec::as_slice))
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut session = Session { library: self, handle: std::ptr::null_mut() };
        // SAFETY: the pointers are to NUL-terminated strings that outlive the session.
        let status = unsafe { (self.create)(&mut session.handle, pointers.len() as u32, pointers.as_ptr()) };
        session.check(status)?;
        let names = (0..modules.len()).map(|at| c_string(placeholder(at).as_bytes())).collect::<Result<Vec<_>, _>>()?;
        for (name, bytes) in names.iter().zip(modules) {
            let kind = if bytes.starts_with(&crate::input::fatbin::MAGIC) { INPUT_FATBIN } else { INPUT_LTOIR };
            // SAFETY: the handle is live, and the bytes and the name outlive every call on it.
            let status = unsafe { (self.add_data)(session.handle, kind, bytes.as_ptr(), bytes.len(), name.as_ptr()) };
            session.check(status)?;
        }
        // SAFETY: the handle is live.
        session.check(unsafe { (self.complete)(session.handle) })?;
        let bytes = session.text(self.ptx).ok_or("it made no PTX")?;
        Ok(Product {
            bytes,
            messages: String::from_utf8_lossy(&session.text(self.error_log).unwrap_or_default()).into(),
        })
    }
}

struct Session<'l> {
    library: &'l NvJitLink,
    handle: Handle,
}

impl Session<'_> {
    fn check(&self, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        let log = self.text(self.library.error_log).filter(|log| !log.is_empty());
        Err(log.map_or_else(|| format!("error {status}"), |log| String::from_utf8_lossy(&log).trim_end().to_string()))
    }

    fn text(&self, (get_size, get_text): (GetSize, GetText)) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the handle is checked to be live.
        if self.handle.is_null() || unsafe { get_size(self.handle, &mut size) } != 0 {
            return None;
        }
        let mut text = vec![0; size + 1];
        // SAFETY: the buffer has the size that the library asked for, and room for a NUL.
        if size > 0 && unsafe { get_text(self.handle, text.as_mut_ptr()) } != 0 {
            return None;
        }
        text.truncate(memchr::memchr(0, &text).unwrap_or(size));
        Some(text)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the handle is live, and is not used again.
            unsafe { (self.library.destroy)(&mut self.handle) };
        }
    }
}
