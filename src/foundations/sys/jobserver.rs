//! Takes the tokens of make's jobserver that are free, without ever waiting for one.

use jobserver::{Client, FromEnvErrorKind};

/// It goes back to make when dropped.
pub type Token = jobserver::Acquired;

pub struct Jobserver(Client);

/// What make allows us.
pub enum Allowance {
    Tokens(Jobserver),
    /// Before 4.4, make closes its jobserver to commands that are not marked as recursive. Then its `-j` is the limit.
    Jobs(usize),
}

impl Allowance {
    /// What the make that runs us allows. `None` if it has no jobserver, or there is no make.
    pub fn from_environment() -> Option<Self> {
        #[allow(unsafe_code)]
        // SAFETY: the inherited descriptors are checked to be pipes, and are opened anew, not taken over.
        let found = unsafe { Client::from_env_ext(true) };
        match found.client {
            Ok(client) => Some(Allowance::Tokens(Jobserver(client))),
            Err(error) if matches!(error.kind(), FromEnvErrorKind::NoEnvVar | FromEnvErrorKind::NoJobserver) => None,
            // There is a jobserver, but it is closed to us, so the `-j` in make's flags is the limit.
            Err(_) => {
                let flags = found.var.map(|(_, flags)| flags.to_string_lossy().into_owned()).unwrap_or_default();
                let jobs = flags.split(' ').find_map(|flag| flag.strip_prefix("-j")?.parse().ok());
                Some(Allowance::Jobs(jobs.unwrap_or(1)))
            }
        }
    }
}

impl Jobserver {
    /// Takes up to `wanted` tokens, as many as are free now.
    pub fn take(&self, wanted: usize) -> Vec<Token> {
        std::iter::from_fn(|| self.0.try_acquire().ok()?).take(wanted).collect()
    }
}
