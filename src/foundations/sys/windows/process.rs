//! Child processes, and the pipes from them.
#![allow(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::windows::io::{AsRawHandle, FromRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Console::GetConsoleCP;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, WaitForSingleObject};

use super::checked;

/// An anonymous pipe cannot be waited for with a limit, so it is large and is looked at often.
const PIPE_SIZE: u32 = 1 << 20;
const PEEK_EVERY: Duration = Duration::from_millis(1);
/// The statuses from here on are those of exceptions.
const FIRST_EXCEPTION: u32 = 0xC000_0000;

/// The status, cut to the range that other systems have so that a failure stays one.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX)
}

/// Whether an exception has ended it. nvlink.exe ends with -1 after ordinary errors.
pub fn is_crash(status: ExitStatus) -> bool {
    status.code().is_some_and(|code| code != -1 && code as u32 >= FIRST_EXCEPTION)
}

pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (mut reader, mut writer) = (null_mut(), null_mut());
    // SAFETY: on success the function gives two new handles, which nothing else owns.
    unsafe {
        checked(CreatePipe(&mut reader, &mut writer, null(), PIPE_SIZE))?;
        Ok((PipeReader::from_raw_handle(reader), PipeWriter::from_raw_handle(writer)))
    }
}

/// Reads what comes within `timeout`, and gives the count of bytes, which is 0 at the end. `None` if nothing came.
pub fn read_within(pipe: &mut PipeReader, buffer: &mut [u8], timeout: Duration) -> Option<usize> {
    let start = Instant::now();
    loop {
        let mut waiting = 0;
        // SAFETY: the handle is open, and only the count is asked for.
        let is_open =
            unsafe { PeekNamedPipe(pipe.as_raw_handle(), null_mut(), 0, null_mut(), &mut waiting, null_mut()) };
        if is_open == 0 {
            return Some(0);
        }
        if waiting > 0 {
            return Some(pipe.read(buffer).unwrap_or(0));
        }
        if start.elapsed() >= timeout {
            return None;
        }
        std::thread::sleep(PEEK_EVERY);
    }
}

/// Makes a job object whose processes end when it is closed, as it is however this process ends. They show no dialog if
/// they crash.
fn new_job() -> io::Result<OwnedHandle> {
    // SAFETY: the function gives NULL, or a new handle that nothing else owns.
    let created = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())) };
    let job = OwnedHandle::try_from(created).map_err(|_| io::Error::last_os_error())?;
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the handle is open, and the record is that of this class.
    checked(unsafe { SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size) })?;
    Ok(job)
}

/// A child process. It is killed, with all that it has started, if it is dropped before it has ended.
pub struct Child {
    process: std::process::Child,
    job: OwnedHandle,
}

impl Child {
    /// Starts the command in a job object of its own, so that it ends with this process.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let job = new_job()?;
        // SAFETY: the function only reads this process's state.
        let has_console = unsafe { GetConsoleCP() } != 0;
        if !has_console {
            // Otherwise the child of a graphical caller would open a window.
            command.creation_flags(CREATE_NO_WINDOW);
        }
        let process = command.spawn()?;
        // SAFETY: both handles are open. If this fails, the child has ended or a sandbox has it in a job of its own.
        unsafe { AssignProcessToJobObject(job.as_raw_handle(), process.as_raw_handle()) };
        Ok(Child { process, job })
    }

    /// Whether this process has started it, which is always so: no process is a copy of another here.
    pub fn is_ours(&self) -> bool {
        true
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    pub fn wait(&mut self) -> Option<ExitStatus> {
        self.process.wait().ok()
    }

    /// Returns when it ends, or after `timeout`.
    pub fn wait_at_most(&self, timeout: Duration) {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.process.as_raw_handle(), timeout.as_millis() as u32) };
    }

    /// Ends it, and all that it has started.
    pub fn end_family(&mut self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
        let _ = self.process.kill();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end_family();
        self.wait();
    }
}
