//! Runs independent items on threads that live only as long as one call, so that none is left behind
//! for `fork` or `dlclose` to trip over.

use std::any::Any;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::vec;

use parking_lot::Mutex;

use crate::foundations::containment::{memory, panics};
use crate::foundations::diagnostics::{Problem, Result};
use crate::foundations::heap;
use crate::foundations::sys::jobserver::{Allowance, Jobserver, Token};

const MAX_THREADS: usize = 256;
/// The address space that a thread's heap and buffers may take at any moment.
const ROOM_PER_THREAD: usize = 256 << 20;
/// With fewer, a link may need too little memory for huge pages to pay.
const MANY_ITEMS: usize = 128;

pub struct Workers<'c> {
    limit: Option<usize>,
    /// The process is ours, so make's jobserver is meant for us and we may tune the heap.
    pub is_command: bool,
    cancelled: Option<&'c AtomicBool>,
    /// Found when first needed: a small link should not pay for looking.
    machine: OnceLock<Machine>,
    large_heap: Once,
    /// The helpers that are at work, since one call can run inside another.
    busy: Mutex<usize>,
}

/// How many threads may run, and who must allow each of them.
struct Machine {
    threads: usize,
    jobserver: Option<Jobserver>,
}

/// The right to keep `count` more cores busy, until it is dropped.
pub struct Reservation<'w> {
    pub count: usize,
    busy: &'w Mutex<usize>,
    _tokens: Vec<Token>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.busy.lock() -= self.count;
    }
}

impl<'c> Workers<'c> {
    pub fn new(limit: Option<usize>, is_command: bool, cancelled: Option<&'c AtomicBool>) -> Self {
        Workers { limit, is_command, cancelled, machine: OnceLock::new(), large_heap: Once::new(), busy: Mutex::new(0) }
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.is_some_and(|flag| flag.load(Relaxed)) { Err(Problem::Cancelled.into()) } else { Ok(()) }
    }

    /// Runs `work` for `0..count` in parallel, and gives the results in order, or the error of the lowest item that
    /// failed. It uses at most one thread for each `grain` items, and each has a `State` of its own, for buffers. With
    /// many items, the command's heaps get huge pages.
    pub fn map<State: Default, T: Send>(
        &self,
        count: usize,
        grain: usize,
        work: impl Fn(&mut State, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let checked = |state: &mut State, index| self.check_cancelled().and_then(|()| work(state, index));
        let tunes_heap = self.is_command && count >= MANY_ITEMS;
        if tunes_heap {
            self.large_heap.call_once(|| heap::LARGE_LINK.apply());
        }
        // The calling thread works too, so it needs one helper fewer.
        let helpers = self.reserve_cores((count / grain).saturating_sub(1));
        if helpers.count == 0 {
            let mut state = State::default();
            return (0..count).map(|index| checked(&mut state, index)).collect();
        }
        let next = AtomicUsize::new(0);
        let drain = || take_items(&next, count, &checked);
        let batches = thread::scope(|scope| {
            let help = move || {
                if tunes_heap {
                    heap::HELPER.apply();
                }
                drain()
            };
            // If a thread cannot be created, the others do its share.
            let threads: Vec<_> = (0..helpers.count).map_while(|_| spawn(scope, help)).collect();
            let own = drain();
            threads.into_iter().map(finish).chain([own]).collect::<Vec<_>>()
        });
        results_in_order(batches, count)
    }

    /// As [`Workers::map`], for items that each take long. A core that becomes free later is put to work too, and
    /// each is given back as soon as it finds no item.
    pub fn map_slow<T: Send>(&self, count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let queue = SlowQueue { workers: self, count, work, next: AtomicUsize::new(0), done: Mutex::default() };
        thread::scope(|scope| queue.drain(scope));
        // The endings are in the order of the items, so the lowest failure or panic is the one that goes on.
        let done = queue.done.into_inner().into_values();
        done.map(|ending| match ending {
            Ending::Returned(result) => result,
            Ending::Panicked(panic) => resume_unwind(panic),
        })
        .collect()
    }

    /// Runs both, at once if a thread is to be had and the work is `large` enough to pay for it.
    pub fn join<A, B: Send>(&self, large: bool, first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
        // One core if the work is large, and else none.
        let helpers = self.reserve_cores(large.into());
        thread::scope(|scope| {
            let thread = if helpers.count > 0 { spawn(scope, &second) } else { None };
            let own = first();
            // Without a thread, `second` runs here, after `first`.
            (own, thread.map_or_else(&second, finish))
        })
    }

    /// Takes the number of threads from our limit, or else from the cores and what make allows.
    fn find_machine(&self) -> Machine {
        if let Some(threads) = self.limit {
            return Machine { threads, jobserver: None };
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let allowance = if self.is_command { Allowance::from_environment() } else { None };
        match allowance {
            Some(Allowance::Tokens(jobserver)) => Machine { threads: cores, jobserver: Some(jobserver) },
            Some(Allowance::Jobs(jobs)) => Machine { threads: cores.min(jobs), jobserver: None },
            None => Machine { threads: cores, jobserver: None },
        }
    }

    /// Reserves up to `wanted` more cores: as many as are free, have memory, and get a token from make.
    pub fn reserve_cores(&self, wanted: usize) -> Reservation<'_> {
        if wanted == 0 {
            return Reservation { count: 0, busy: &self.busy, _tokens: Vec::new() };
        }
        let Machine { threads, jobserver } = self.machine.get_or_init(|| self.find_machine());
        let mut busy = self.busy.lock();
        // The calling thread has one of the cores.
        let free = ((*threads).clamp(1, MAX_THREADS) - 1).saturating_sub(*busy);
        let fits = |&count: &usize| memory::check_room(count * ROOM_PER_THREAD).is_ok();
        // The largest count of free cores whose threads have room in memory.
        let wanted = (1..=wanted.min(free)).rfind(fits).unwrap_or(0);
        // Without a jobserver no tokens are needed.
        let tokens = jobserver.as_ref().map(|jobserver| jobserver.take(wanted));
        let count = tokens.as_ref().map_or(wanted, Vec::len);
        *busy += count;
        Reservation { count, busy: &self.busy, _tokens: tokens.unwrap_or_default() }
    }
}

/// The result of the work on one item.
struct Done<T> {
    index: usize,
    result: Result<T>,
}

/// What one thread has done, in the order of the items.
type Batch<T> = Peekable<vec::IntoIter<Done<T>>>;

/// Works on the `next` item until none is left. After a failure no thread starts another.
fn take_items<State: Default, T>(
    next: &AtomicUsize,
    count: usize,
    work: &impl Fn(&mut State, usize) -> Result<T>,
) -> Batch<T> {
    let mut state = State::default();
    let mut done = Vec::new();
    loop {
        let index = next.fetch_add(1, Relaxed);
        if index >= count {
            return done.into_iter().peekable();
        }
        let result = work(&mut state, index);
        if result.is_err() {
            // This leaves no item for any thread to take.
            next.fetch_max(count, Relaxed);
        }
        done.push(Done { index, result });
    }
}

/// Merges the threads' batches, or gives the error of the lowest item that failed.
fn results_in_order<T>(mut batches: Vec<Batch<T>>, count: usize) -> Result<Vec<T>> {
    let mut results = Vec::with_capacity(count);
    // The next item in order is at the front of one of the batches.
    while let Some(done) = batches.iter_mut().find_map(|batch| batch.next_if(|done| done.index == results.len())) {
        results.push(done.result?);
    }
    Ok(results)
}

/// The items of one call of [`Workers::map_slow`].
struct SlowQueue<'q, Work, T> {
    workers: &'q Workers<'q>,
    count: usize,
    work: Work,
    next: AtomicUsize,
    done: Mutex<BTreeMap<usize, Ending<T>>>,
}

/// How the work on one item has ended.
enum Ending<T> {
    Returned(Result<T>),
    Panicked(Box<dyn Any + Send>),
}

impl<Work: Fn(usize) -> Result<T> + Sync, T: Send> SlowQueue<'_, Work, T> {
    /// Works on items until none is left or one fails. Before each but the last, it starts a thread if a core is free.
    fn drain<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        loop {
            let index = self.next.fetch_add(1, Relaxed);
            if index >= self.count {
                return;
            }
            let core = self.workers.reserve_cores(usize::from(index + 1 < self.count));
            if core.count > 0 {
                spawn(scope, move || {
                    self.drain(scope);
                    drop(core);
                });
            }
            let work = || self.workers.check_cancelled().and_then(|()| (self.work)(index));
            let ending = catch_unwind(AssertUnwindSafe(work)).map_or_else(Ending::Panicked, Ending::Returned);
            if !matches!(ending, Ending::Returned(Ok(_))) {
                // After an error or a panic, no item is left for any thread to take.
                self.next.fetch_max(self.count, Relaxed);
            }
            self.done.lock().insert(index, ending);
        }
    }
}

/// Starts a thread for `work`. `None` if none can be created.
fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> Option<ScopedJoinHandle<'s, T>> {
    thread::Builder::new().spawn_scoped(scope, panics::inherited(work)).ok()
}

/// The thread's result. Its panic goes on in this thread.
fn finish<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
