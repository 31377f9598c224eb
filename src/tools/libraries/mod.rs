//! Device code across shared libraries: what one file's kernels need of another's, and what a link does about it.
//!
//! Code can be copied, but state must exist once, and kernels see state only in their own cubin. So a [`Process`] is
//! cut into sides, one for each file. [`Ties`] are the reasons for two sides to have one device link. A [`Decision`]
//! joins tied sides where no [`Obstacle`] is in the way.
//!
//! ```text
//! libcore: rank, my_rank(), triple()     libmid: step calls my_rank     plugin: extra calls triple
//! libmid is tied to libcore by rank, and joins it. The plugin has no tie, and copies triple.
//! ```

mod decision;
mod exports;
mod lenders;
mod obstacles;
mod outlines;
mod process;
pub mod rival_builds;
mod tie;
mod ties;
mod weak_copies;
mod wording;

pub use decision::{Decision, Goal, Joined, Split};
pub use obstacles::{Obstacle, has_private_runtime, is_named};
pub use outlines::{Compile, Outlines, Uncompiled};
pub use process::{Member, OWN, Process};
pub use ties::Ties;
