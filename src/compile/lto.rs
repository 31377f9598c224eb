//! Link-time optimisation: all the LTO IR becomes one PTX module.

use std::ffi::OsString;

use super::nvjitlink::NvJitLink;
use super::toolkit;
use crate::config::Config;
use crate::cubin::is_system_call;
use crate::diagnostics::{Problem, Report, Result, Stop};
use crate::input::{HostUses, Source};

/// LLVM recurses deeply, and the caller's stack may be small.
const STACK_SIZE: usize = 256 << 20;
const PARTIAL: &[u8] = b"-Xnvvm=--force-device-c";
/// The floating-point options that a module records, with nvJitLink's name for each.
const MATH_OPTIONS: [(&str, &str); 4] =
    [("-ftz=", "-ftz"), ("-prec_div=", "-prec-div"), ("-prec_sqrt=", "-prec-sqrt"), ("-fmad=", "-fma")];

pub struct Optimizer<'c> {
    config: &'c Config,
    library: NvJitLink,
    modules: Vec<(&'c str, &'c [u8])>,
    options: Vec<Vec<u8>>,
    /// What the modules were compiled with that ptxas must know too.
    pub ptxas_options: Vec<OsString>,
}

fn recorded_value<'s>(source: &Source<'s>, key: &str) -> Option<&'s str> {
    let (_, rest) = std::str::from_utf8(source.options).ok()?.split_once(key)?;
    rest.split([' ', '\0']).next()
}

/// `needed_by` is the input to blame if there is none.
fn load_library(config: &Config, needed_by: &str) -> Result<NvJitLink> {
    let mut failure = String::new();
    for path in toolkit::nvjitlink_candidates(config) {
        match NvJitLink::load(&path) {
            Ok(library) => return Ok(library),
            Err(error) => failure = format!("{}: {error}", path.display()),
        }
    }
    let advice = "looked beside --nvvmpath, in the toolkit in use, in CUDA_HOME and along PATH; set --cuda-home";
    Err(Problem::CompilerMissing("nvJitLink", needed_by.into()).with_note(format!("{advice}\n{failure}")))
}

impl<'c> Optimizer<'c> {
    pub fn new(config: &'c Config, sources: &[(&'c str, Source<'c>)], report: &mut Report) -> Result<Self> {
        let library = load_library(config, sources[0].0)?;
        let compile = &config.compile;
        let (mut options, mut ptxas_options) = (vec![format!("-arch={}", config.arch)], Vec::new());
        let agreed = |key: &str| {
            let mut values = sources.iter().filter_map(|(_, source)| recorded_value(source, key));
            values.next().map(|first| (first, values.all(|value| value == first)))
        };
        for (key, name) in MATH_OPTIONS {
            match agreed(key) {
                Some((value, true)) => options.push(format!("{name}={value}")),
                Some(_) => {
                    let values = || {
                        sources
                            .iter()
                            .filter_map(|(file, source)| {
                                Some(format!("'{file}' has {name}={}", recorded_value(source, key)?))
                            })
                            .take(20)
                            .collect()
                    };
                    report.error(Problem::LtoOptionMismatch(name), values);
                }
                None => {}
            }
        }
        match agreed("-maxreg ").filter(|_| compile.max_registers.is_none()) {
            Some((count, true)) => ptxas_options.push(format!("-maxrregcount={count}")),
            Some(_) => report.error(Problem::LtoOptionMismatch("-maxrregcount"), Vec::new),
            None => {}
        }
        report.check()?;
        options.extend(ptxas_options.iter().cloned());
        if agreed("-generate-line-info").is_some() {
            options.push("-lineinfo".into());
            ptxas_options.push("--generate-line-info".into());
        }
        let assigned = [
            compile.max_registers.map(|count| format!("-maxrregcount={count}")),
            compile.split.or(compile.split_extended).map(|threads| format!("-split-compile={threads}")),
            compile.fast_compile.as_ref().map(|level| format!("-Xnvvm=-Ofast-compile={level}")),
            compile.stack_protector.filter(|&on| on).map(|_| "-device-stack-protector".into()),
            compile.nvvm_latest.then(|| "-nvvm-latest".into()),
            config.debug.then(|| "-g".into()),
        ];
        let mut options: Vec<Vec<u8>> =
            options.into_iter().chain(assigned.into_iter().flatten()).map(String::into_bytes).collect();
        options.extend(compile.nvvm_options.iter().map(|option| [b"-Xnvvm=", option.as_encoded_bytes()].concat()));
        let modules = sources.iter().map(|(name, source)| (*name, source.bytes)).collect();
        Ok(Optimizer {
            config,
            library,
            modules,
            options,
            ptxas_options: ptxas_options.into_iter().map(OsString::from).collect(),
        })
    }

    /// With `whole`, whatever the host does not use may be removed or made internal.
    pub fn to_ptx(&self, whole: bool, host: Option<&HostUses>) -> Result<Vec<u8>> {
        let mut options = self.options.clone();
        if !whole {
            options.push(PARTIAL.to_vec());
        }
        if let Some(host) = host.filter(|_| !self.config.debug) {
            options.extend(host.kernels.iter().map(|pattern| [b"-kernels-used=", *pattern].concat()));
            if whole {
                options.extend(host.variables.iter().map(|pattern| [b"-variables-used=", *pattern].concat()));
                options.push(b"-optimize-unused-variables".to_vec());
            }
        }
        self.run(&options)
    }

    /// Whether any function, dead or alive, needs what no module defines.
    /// Only a compile can tell, so this is the fastest one.
    pub fn refers_outside(&self) -> bool {
        let others = self.options.iter().filter(|option| !option.starts_with(b"-Xnvvm=-Ofast-compile")).cloned();
        let options: Vec<_> = others.chain([PARTIAL.to_vec(), b"-Xnvvm=-Ofast-compile=max".to_vec()]).collect();
        self.run(&options).is_ok_and(|ptx| has_external_references(&ptx))
    }

    fn run(&self, options: &[Vec<u8>]) -> Result<Vec<u8>> {
        let optimize = || self.library.to_ptx(options, &self.modules);
        let result = std::thread::scope(|scope| {
            match std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, optimize) {
                Ok(thread) => crate::workers::finish(thread),
                Err(_) => optimize(),
            }
        });
        result.map_err(|log| {
            let (first, rest) =
                log.split_once('\n').map_or((log.as_str(), None), |(first, rest)| (first, Some(rest.to_string())));
            Stop::Fatal(
                Box::new(Problem::CompilerFailed("nvJitLink", self.modules[0].0.into(), first.into())),
                rest.into_iter().collect(),
            )
        })
    }
}

/// Whether `ptx` declares a function or a variable that neither it nor the driver defines.
pub fn has_external_references(ptx: &[u8]) -> bool {
    memchr::memmem::find_iter(ptx, b"\n.extern ").any(|at| {
        let line = ptx[at + 1..].split(|&byte| byte == b'\n').next().unwrap_or_default();
        let mut words = line.split(|byte| b" \t();".contains(byte));
        !line.starts_with(b".extern .shared") && !words.any(is_system_call)
    })
}
