//! Ties, obstacles and decisions in words.

use super::decision::{Copied, Decision, Split};
use super::obstacles::Obstacle;
use super::process::Process;
use super::tie::{Cause, Tie};
use crate::foundations::diagnostics::{Problem, demangle};
use crate::linking::config::LibraryUse;
use crate::tools::host_files::file::source_name;

impl Cause {
    /// What is shared, in words.
    fn text(&self) -> String {
        match self {
            Cause::Signature(name) => format!("pointers to functions such as {}", demangle(name)),
            Cause::Address(name) => format!("the address of {}", demangle(name)),
            Cause::WeakCopy(name) | Cause::WrittenCopy(name) | Cause::Variable(name) => {
                format!("the device variable {}", demangle(name))
            }
            Cause::Module(id) => format!("the state of {}", source_name(id)),
            Cause::HostCode(id) => format!("the module {}", source_name(id)),
        }
    }

    /// The variable, function or source file that is shared.
    fn symbol(&self) -> String {
        match self {
            Cause::Module(id) | Cause::HostCode(id) => source_name(id),
            Cause::Signature(name)
            | Cause::Address(name)
            | Cause::WeakCopy(name)
            | Cause::WrittenCopy(name)
            | Cause::Variable(name) => demangle(name),
        }
    }
}

impl Obstacle {
    pub fn cause(&self) -> String {
        match self {
            Obstacle::PrivateRuntime(file) => {
                format!("'{file}' has a static CUDA runtime of its own, and one device link needs one runtime")
            }
            Obstacle::OtherRuntimes(one, other) => {
                format!("'{one}' and '{other}' use different releases of the CUDA runtime")
            }
            Obstacle::Sealed(file) => format!(
                "the device link of '{file}' cannot be taken over: its symbols are hidden or bound, or nvlink-rs 0.3 made it"
            ),
            Obstacle::EarlierLink => "an object of this link has a device link already".into(),
            Obstacle::Slimmed(file) => format!("--slim has removed the unlinked device code of '{file}'"),
            Obstacle::Merged(file) => {
                format!("the fatbins of '{file}' do not pair up with its modules, as after nvcc -r")
            }
            Obstacle::KeptApart(file) => format!("--keep-apart has named '{file}'"),
            Obstacle::NotFound(file) => format!("one of them has joined '{file}', which is not found"),
            Obstacle::OtherCpu => "the link is for another CPU than this nvlink-rs".into(),
            Obstacle::PrivateCopies(id) => {
                format!("one link would merge two copies of {} that their files keep to themselves", source_name(id))
            }
            Obstacle::OtherBuilds(id) => format!("two files have different builds of {}", source_name(id)),
            Obstacle::LinkFails(error) => format!("one device link of them fails: {error}"),
            Obstacle::LosesTarget(targets) => format!("one device link of them would have no code for {targets}"),
        }
    }

    pub fn cure(&self) -> String {
        match self {
            Obstacle::PrivateRuntime(_) => {
                "link each of them with -lcudart in place of -lcudart_static; in CMake, set CUDA_RUNTIME_LIBRARY to Shared".into()
            }
            Obstacle::OtherRuntimes(..) => "build them with one major release of CUDA".into(),
            Obstacle::Sealed(file) => format!("link '{file}' again with nvlink-rs --host-link, and no other device link"),
            Obstacle::EarlierLink => "leave that device link out, as with nvcc -nodlink or CUDA_RESOLVE_DEVICE_SYMBOLS OFF".into(),
            Obstacle::Slimmed(file) => format!("link '{file}' without --slim; --slim-programs spares libraries"),
            Obstacle::Merged(file) => format!("link '{file}' from the objects themselves"),
            Obstacle::KeptApart(_) => "leave that option out, or move the shared code into one library".into(),
            Obstacle::NotFound(_) => "name its directory with -L or -rpath-link".into(),
            Obstacle::OtherCpu => "link on that CPU, or use a static library".into(),
            Obstacle::PrivateCopies(_) | Obstacle::OtherBuilds(_) => "link that module only once".into(),
            Obstacle::LinkFails(_) => "mend that error".into(),
            Obstacle::LosesTarget(_) => "compile them for the same GPUs".into(),
        }
    }
}

impl Tie {
    pub fn problem(&self, process: &Process) -> Problem {
        let (one, other) = (process.name_of_link(self.one).into(), process.name_of_link(self.other).into());
        let verb = if self.cause.is_certain() { "share" } else { "may share" };
        Problem::SplitState(one, other, verb, self.cause.text())
    }

    /// The warning that two private copies have become one.
    pub fn merging(&self, process: &Process) -> Problem {
        Problem::MergedState(process.name_of(self.one).into(), process.name_of(self.other).into(), self.cause.text())
    }

    /// The advice to keep the two apart. `None` if the two cannot do without each other.
    pub fn advice_if_harmless(&self, process: &Process) -> Option<String> {
        let library = [self.other, self.one].into_iter().find_map(|side| process.sides[side].file)?;
        if self.cause.is_need() {
            return None;
        }
        Some(format!("if each can do with its own, link with --keep-apart={}", library.library_name()))
    }
}

impl Split {
    /// Whether the program would be wrong for certain.
    pub fn is_certain(&self) -> bool {
        match self {
            Split::State(tie, _) => tie.cause.is_certain(),
            Split::Unlinked(..) | Split::Code(..) => true,
        }
    }

    pub fn obstacle(&self) -> &Obstacle {
        let (Split::State(_, obstacle) | Split::Unlinked(_, obstacle) | Split::Code(_, obstacle)) = self;
        obstacle
    }

    pub fn problem(&self, process: &Process) -> Problem {
        match self {
            Split::State(tie, _) => tie.problem(process),
            Split::Unlinked(side, _) => Problem::Uncovered(format!("'{}'", process.name_of(*side))),
            Split::Code(Copied { member, symbol }, _) => {
                let symbol = symbol.as_deref().map_or_else(|| "the code".into(), demangle);
                Problem::CannotCopy(symbol, process.members[*member].held.file.name.clone())
            }
        }
    }

    pub fn notes(&self, process: &Process) -> Vec<String> {
        let mut notes = vec![self.obstacle().cause(), self.obstacle().cure()];
        if let Split::State(tie, obstacle) = self
            && !matches!(obstacle, Obstacle::KeptApart(_))
        {
            notes.extend(tie.advice_if_harmless(process));
        }
        notes
    }
}

impl Decision {
    /// What the link takes from each library and why, for `-v` and the map.
    pub fn uses(&self, process: &Process) -> Vec<LibraryUse> {
        let mut uses = Vec::new();
        for joined in &self.joined {
            let reason = match &joined.tie {
                Some(tie) => {
                    let other = if tie.one == joined.side { tie.other } else { tie.one };
                    let verb = if tie.cause.is_certain() { "shares" } else { "may share" };
                    format!("it {verb} {} with '{}'", tie.cause.text(), process.name_of(other))
                }
                None if process.is_unlinked(joined.side) => "it has no device link".into(),
                None => "its device link is that of another library too".into(),
            };
            uses.push(LibraryUse {
                how: "joined",
                library: process.name_of(joined.side).into(),
                modules: process.callers(joined.side).map(|member| source_name(member.id)).collect(),
                reason,
                symbol: joined.tie.as_ref().map(|tie| tie.cause.symbol()),
            });
        }
        for Copied { member, symbol } in &self.copied {
            let (member, symbol) = (&process.members[*member], symbol.as_deref().map(demangle));
            uses.push(LibraryUse {
                how: "copied",
                library: member.held.file.name.clone(),
                modules: vec![source_name(member.id)],
                reason: symbol
                    .as_ref()
                    .map_or("that library has copied it".into(), |symbol| format!("it defines {symbol}")),
                symbol,
            });
        }
        uses
    }
}
