//! Takes the tokens of make's jobserver that are free, without ever waiting for one.

use jobserver::{Client, FromEnvErrorKind};

/// It goes back to make when dropped.
pub type Token = jobserver::Acquired;

/// `None` if make announced one that we cannot reach; then only our own token may be used.
pub struct Jobserver(Option<Client>);

impl Jobserver {
    pub fn from_environment() -> Option<Self> {
        #[allow(unsafe_code)]
        // SAFETY: the inherited descriptors are checked to be pipes, and are opened anew, not taken over.
        let found = unsafe { Client::from_env_ext(true) }.client;
        match found {
            Err(error) if matches!(error.kind(), FromEnvErrorKind::NoEnvVar | FromEnvErrorKind::NoJobserver) => None,
            found => Some(Jobserver(found.ok())),
        }
    }

    pub fn take(&self, wanted: usize) -> Vec<Token> {
        std::iter::from_fn(|| self.0.as_ref()?.try_acquire().ok()?).take(wanted).collect()
    }
}
