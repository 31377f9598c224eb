//! Keeps idle helpers. Nothing here waits for a lock, since after `fork` the thread that held one may be gone.

use std::sync::Mutex;

use super::Helper;
use crate::foundations::target::Release;
use crate::foundations::toolkit::FileState;

const MOST_IDLE: usize = 16;
/// After so many jobs, or a result of so many bytes, a helper may hold much memory, and is ended.
const MOST_JOBS: usize = 1000;
const LARGEST_RESULT: usize = 1 << 20;
const MOST_RELEASES: usize = 64;

struct IdleHelper {
    /// The nvJitLink that it has loaded.
    library: FileState,
    helper: Helper,
}

/// Keeps the processes that run NVIDIA's optimiser ready between links, which makes a small LTO link much faster.
///
/// Any number of threads may link with it at once. A helper that has died is replaced. After `fork` the child starts
/// its own, and leaves the parent's alone. Dropping it ends its helpers.
#[derive(Default)]
pub struct Helpers {
    idle: [Mutex<Option<IdleHelper>>; MOST_IDLE],
    /// Of the compilers that have been asked.
    releases: Mutex<Vec<(FileState, Release)>>,
}

impl Helpers {
    /// Makes a handle, and starts no process yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the helpers that are idle. Later links start new ones.
    pub fn end_idle(&self) {
        for slot in &self.idle {
            // The lock is given up before the helper is ended.
            let idle = slot.try_lock().ok().and_then(|mut slot| slot.take());
            drop(idle);
        }
    }

    /// Takes out an idle helper that has loaded `library`. One that was inherited through `fork` is dropped instead.
    pub(crate) fn take(&self, library: &FileState) -> Option<Helper> {
        for slot in &self.idle {
            let idle = slot.try_lock().ok().and_then(|mut slot| slot.take_if(|idle| idle.library == *library));
            if let Some(IdleHelper { helper, .. }) = idle
                && helper.process.child.is_ours()
            {
                return Some(helper);
            }
        }
        None
    }

    /// Keeps a helper for a later job, or ends it if there is no room or it may hold much memory.
    pub(crate) fn keep(&self, library: FileState, helper: Helper, result_size: usize) {
        let free = self.idle.iter().find_map(|slot| slot.try_lock().ok().filter(|slot| slot.is_none()));
        if let Some(mut slot) = free
            && helper.jobs_done < MOST_JOBS
            && result_size <= LARGEST_RESULT
        {
            *slot = Some(IdleHelper { library, helper });
        }
    }

    pub(crate) fn release_of(&self, compiler: &FileState) -> Option<Release> {
        self.releases.try_lock().ok()?.iter().find(|(state, _)| state == compiler).map(|&(_, release)| release)
    }

    pub(crate) fn note_release(&self, compiler: FileState, release: Release) {
        if let Some(mut releases) = self.releases.try_lock().ok().filter(|releases| releases.len() < MOST_RELEASES) {
            releases.push((compiler, release));
        }
    }
}
