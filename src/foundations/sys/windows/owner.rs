//! Tells whether this user has made a file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{GetSecurityInfo, SE_FILE_OBJECT};
use windows_sys::Win32::Security::{
    EqualSid, GetTokenInformation, OWNER_SECURITY_INFORMATION, PSID, TOKEN_INFORMATION_CLASS, TOKEN_QUERY, TokenOwner,
    TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::checked;

/// Room for a token's record, which starts with a pointer to the SID that follows it. A SID has at most 68 bytes.
type TokenRecord = [PSID; 16];

fn process_token() -> io::Result<OwnedHandle> {
    let mut token = null_mut();
    // SAFETY: on success the function gives a new handle, which nothing else owns.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        Ok(OwnedHandle::from_raw_handle(token))
    }
}

/// Whether `sid` is the token's user or its owner, whichever `class` asks for.
///
/// # Safety
/// `sid` points to a SID.
unsafe fn token_names(token: &OwnedHandle, class: TOKEN_INFORMATION_CLASS, sid: PSID) -> bool {
    let mut record: TokenRecord = [null_mut(); 16];
    let (room, mut used) = (size_of_val(&record) as u32, 0);
    // SAFETY: the buffer has the stated size, and on success holds the SID that its first word points to.
    unsafe {
        GetTokenInformation(token.as_raw_handle(), class, record.as_mut_ptr().cast(), room, &mut used) != 0
            && EqualSid(record[0], sid) != 0
    }
}

/// Whether this process's user owns the file. An elevated process makes files in the name of the administrators, which
/// its token gives as the owner.
pub fn is_ours(file: &File) -> io::Result<bool> {
    let token = process_token()?;
    let (mut owner, mut descriptor) = (null_mut(), null_mut());
    let (handle, wanted) = (file.as_raw_handle(), OWNER_SECURITY_INFORMATION);
    // SAFETY: the handle is open. `owner` points into the descriptor, which is freed after its last use.
    unsafe {
        let status = GetSecurityInfo(
            handle,
            SE_FILE_OBJECT,
            wanted,
            &mut owner,
            null_mut(),
            null_mut(),
            null_mut(),
            &mut descriptor,
        );
        if status != 0 {
            return Err(io::Error::from_raw_os_error(status as i32));
        }
        let is_ours =
            !owner.is_null() && [TokenUser, TokenOwner].iter().any(|&class| token_names(&token, class, owner));
        LocalFree(descriptor);
        Ok(is_ours)
    }
}
