//! What an earlier stage has ensured. If it does not hold after all, the link ends with an internal error.

pub trait Invariant<T> {
    /// The value, which `invariant` says is there.
    fn or_broken(self, invariant: &'static str) -> T;
}

impl<T> Invariant<T> for Option<T> {
    #[inline]
    fn or_broken(self, invariant: &'static str) -> T {
        self.unwrap_or_else(|| broken(invariant))
    }
}

/// Unwinds to the driver, which reports it. Unlike a panic, this does not run the caller's hook, which would print.
#[cold]
fn broken(invariant: &str) -> ! {
    std::panic::resume_unwind(Box::new(format!("it does not hold that {invariant}")))
}
