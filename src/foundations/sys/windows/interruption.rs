//! Lets Ctrl+C, Ctrl+Break or the closing of the console cancel the link, so that children are stopped, temporary files
//! removed and make's tokens returned. The process then ends with the status that Windows has for this.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use windows_sys::Win32::Foundation::{FALSE, STATUS_CONTROL_C_EXIT, TRUE};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::core::BOOL;

/// A link that waits on a pipe never sees the flag.
const GRACE: Duration = Duration::from_secs(3);

/// Whether the link is to end.
pub static REQUESTED: AtomicBool = AtomicBool::new(false);

/// The handler of the events, which sets the flag. It runs on a thread of its own, and when it returns, the system's
/// handler ends the process.
extern "system" fn request(_event: u32) -> BOOL {
    REQUESTED.store(true, Relaxed);
    std::thread::sleep(GRACE);
    FALSE
}

/// From now on such an event sets [`REQUESTED`].
#[allow(unsafe_code)]
pub fn watch() {
    // SAFETY: the handler only sets a flag and sleeps.
    unsafe { SetConsoleCtrlHandler(Some(request), TRUE) };
}

/// Ends the process if there has been such an event.
pub fn end_if_requested() {
    if REQUESTED.load(Relaxed) {
        std::process::exit(STATUS_CONTROL_C_EXIT);
    }
}
