//! The C boundary: conversion only. `include/nvlink_rs.h` is generated from these files.

// C hands us raw pointers, the header should read like C, and many constants are for C alone.
#![allow(unsafe_code, non_camel_case_types, dead_code)]

mod compiler;
mod derived;
mod helpers;
mod link;
mod parser;
mod result;
mod view;

use std::ffi::{CStr, CString, c_char};

use crate::foundations::containment::panics::contain;

/// The version of this header. `nvl_version` gives that of the library.
pub const NVL_VERSION_MAJOR: u32 = 0;
pub const NVL_VERSION_MINOR: u32 = 4;
pub const NVL_VERSION_PATCH: u32 = 0;
pub const NVL_VERSION: u32 = NVL_VERSION_MAJOR * 1000000 + NVL_VERSION_MINOR * 1000 + NVL_VERSION_PATCH;

/// What a call came to. Later releases may add errors.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum nvl_status {
    NVL_OK = 0,
    /// A NULL pointer, or a value that the function does not take.
    NVL_ERROR_ARGUMENT = 1,
    /// A size that does not fit the value or the struct.
    NVL_ERROR_SIZE = 2,
    /// The option's name is taken.
    NVL_ERROR_DUPLICATE = 3,
    /// The call came too early or too late.
    NVL_ERROR_ORDER = 4,
    /// There is no such option or output.
    NVL_ERROR_NOT_FOUND = 5,
    /// The command line was refused.
    NVL_ERROR_PARSE = 6,
    /// The link failed; its diagnostics say why.
    NVL_ERROR_LINK = 7,
    NVL_ERROR_CANCELLED = 8,
    /// A fault in this library.
    NVL_ERROR_INTERNAL = 9,
}

use nvl_status::*;

/// The library's version, in the form of NVL_VERSION. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_version() -> u32 {
    NVL_VERSION
}

/// The library's version as "major.minor.patch". The text is static. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A few words on an nvl_status. The text is static. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn nvl_status_text(status: u32) -> *const c_char {
    const TEXTS: [&CStr; 10] = [
        c"success",
        c"invalid argument",
        c"wrong size",
        c"duplicate option name",
        c"call out of order",
        c"not found",
        c"bad command line",
        c"the link failed",
        c"cancelled",
        c"internal error",
    ];
    TEXTS.get(status as usize).unwrap_or(&c"unknown status").as_ptr()
}

/// Runs the body of a C function, and turns its result or its panic into a status.
fn status_of(body: impl FnOnce() -> Result<(), nvl_status>) -> nvl_status {
    match contain(body) {
        Some(Ok(())) => NVL_OK,
        Some(Err(status)) => status,
        None => NVL_ERROR_INTERNAL,
    }
}

/// The bytes of a C string without its NUL, or `None` for NULL.
///
/// # Safety
/// `text` is NULL, or a C string that outlives `'a`.
unsafe fn c_bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: by the contract above.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// A C array as a slice. NULL is an error unless `count` is 0, and so is a size that no slice can have.
///
/// # Safety
/// `items` is NULL, or points to `count` items that outlive `'a`.
unsafe fn c_slice<'a, T>(items: *const T, count: usize) -> Result<&'a [T], nvl_status> {
    match count {
        0 => Ok(&[]),
        _ if items.is_null() => Err(NVL_ERROR_ARGUMENT),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(NVL_ERROR_SIZE),
        // SAFETY: by the contract above.
        _ => Ok(unsafe { std::slice::from_raw_parts(items, count) }),
    }
}

/// Copies the caller's struct, which may be of an earlier and smaller version, and zeroes the fields that it lacks.
/// `None` for NULL. A size that is below `first_size`, above ours or misaligned is an error.
///
/// # Safety
/// `item` is NULL, or starts with its size in bytes. Zeros are a valid `T`.
unsafe fn sized<T>(item: *const T, first_size: usize) -> Result<Option<T>, nvl_status> {
    // SAFETY: by the contract above; no more is read than the caller has, and no more written than we have.
    unsafe {
        let Some(&size) = item.cast::<usize>().as_ref() else { return Ok(None) };
        if !(first_size..=size_of::<T>()).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
            return Err(NVL_ERROR_SIZE);
        }
        let mut copy = std::mem::MaybeUninit::<T>::zeroed();
        copy.as_mut_ptr().cast::<u8>().copy_from(item.cast(), size);
        Ok(Some(copy.assume_init()))
    }
}

/// Frees a boxed object unless it is NULL, and contains any panic in that.
///
/// # Safety
/// `object` is NULL, or came from `Box::into_raw` and is not used again.
unsafe fn destroy<T>(object: *mut T) {
    if !object.is_null() {
        // SAFETY: by the contract above.
        contain(|| drop(unsafe { Box::from_raw(object) }));
    }
}

/// The text as a C string, without any NULs that it has.
fn c_string(text: impl Into<Vec<u8>>) -> CString {
    let mut bytes = text.into();
    bytes.retain(|&byte| byte != 0);
    CString::new(bytes).unwrap_or_default()
}

/// Owns the strings that C has been lent.
#[derive(Default)]
struct Strings(Vec<CString>);

impl Strings {
    /// Keeps the text as a C string, and returns its address.
    fn lend(&mut self, text: impl Into<Vec<u8>>) -> *const c_char {
        self.0.push(c_string(text));
        self.0[self.0.len() - 1].as_ptr()
    }
}
