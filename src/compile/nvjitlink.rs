//! NVIDIA's nvJitLink, loaded at run time and used for one thing: to turn LTO IR into PTX.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

const INPUT_LTOIR: c_int = 3;
const INPUT_FATBIN: c_int = 4;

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
    _library: Library,
}

impl NvJitLink {
    pub fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: this is the toolkit's own library, and the types are those of nvJitLink.h. It stays mapped
        // after closing, since it registers handlers that run at exit.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE)?;
            Ok(NvJitLink {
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

    /// Optimises `modules` together. Each is a name with LTO IR, bare or alone in a fatbin. The error is the log.
    pub fn to_ptx(&self, options: &[Vec<u8>], modules: &[(&str, &[u8])]) -> Result<Vec<u8>, String> {
        let c_string =
            |bytes: &[u8]| CString::new(bytes).map_err(|_| "a name or an option holds a NUL byte".to_string());
        let options = [&b"-lto"[..], b"-ptx"]
            .into_iter()
            .chain(options.iter().map(Vec::as_slice))
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();
        let mut session = Session { library: self, handle: std::ptr::null_mut() };
        // SAFETY: the pointers are to NUL-terminated strings that outlive the session.
        let status = unsafe { (self.create)(&mut session.handle, pointers.len() as u32, pointers.as_ptr()) };
        session.check(status)?;
        let names = modules.iter().map(|(name, _)| c_string(name.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        for (name, (_, bytes)) in names.iter().zip(modules) {
            let kind = if bytes.starts_with(&crate::input::fatbin::MAGIC) { INPUT_FATBIN } else { INPUT_LTOIR };
            // SAFETY: the handle is live, and the bytes and the name outlive every call on it.
            let status = unsafe { (self.add_data)(session.handle, kind, bytes.as_ptr(), bytes.len(), name.as_ptr()) };
            session.check(status)?;
        }
        // SAFETY: the handle is live.
        session.check(unsafe { (self.complete)(session.handle) })?;
        session.text(self.ptx).ok_or_else(|| "it made no PTX".to_string())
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
