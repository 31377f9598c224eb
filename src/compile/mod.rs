//! Turns PTX and LTO IR into modules, through NVIDIA's compilers.

mod lto;
mod nvjitlink;
pub mod process;
mod ptxas;
pub mod toolkit;

use std::ffi::OsString;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::cubin;
use crate::diagnostics::{Problem, Report, Result};
use crate::input::{HostUses, Image, Source, Storage, Unit};
use crate::workers::Workers;
use lto::Optimizer;

/// What nvlink calls the module that LTO makes.
const LTO_MODULE: &str = "lto.cubin";

/// Told what a long step is doing; empty text means that it is over.
pub type Progress<'p> = &'p (dyn Fn(&str) + Sync);

/// One run of a compiler, for `--time`: its input, the compiler, the files that it served, and its output.
pub struct Step {
    pub columns: [String; 4],
    pub time: Duration,
}

pub struct Compiler<'a, 'c> {
    config: &'c Config,
    storage: &'a Storage,
    workers: &'c Workers<'c>,
    progress: Progress<'c>,
    pub steps: Vec<Step>,
    /// What the compilers said, which belongs on standard error as it is.
    pub messages: String,
}

impl<'a, 'c> Compiler<'a, 'c> {
    pub fn new(config: &'c Config, storage: &'a Storage, workers: &'c Workers, progress: Progress<'c>) -> Self {
        Compiler { config, storage, workers, progress, steps: Vec::new(), messages: String::new() }
    }

    /// Replaces each PTX image with its module.
    pub fn assemble_ptx(&mut self, units: &mut [Unit<'a>]) -> Result<()> {
        let mut jobs = Vec::new();
        for (at, unit) in units.iter().enumerate() {
            for (index, image) in unit.images.iter().enumerate() {
                let Image::Ptx(source) = image else { continue };
                let mut options = ptxas::recorded_options(source.options);
                if !options.iter().any(|option| option == "--compile-only" || option == "-c") {
                    options.push("-c".into());
                }
                jobs.push(((at, index), (unit.name.as_str(), source.bytes, options)));
            }
        }
        let (places, jobs): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        for ((at, index), cubin) in places.into_iter().zip(self.assemble(&jobs)?) {
            let name = &units[at].name;
            units[at].images[index] =
                Image::Cubin(Box::new(cubin::parse(name, cubin).map_err(|flaw| flaw.in_file(name))?));
        }
        Ok(())
    }

    fn assemble(&mut self, jobs: &[(&str, &[u8], Vec<OsString>)]) -> Result<Vec<&'a [u8]>> {
        let Some(&(first, ..)) = jobs.first() else { return Ok(Vec::new()) };
        let advice =
            "give its path with --ptxas or NVLINK_RS_PTXAS, set CUDA_HOME, or put the toolkit's bin directory on PATH";
        let program = toolkit::find_ptxas(self.config)
            .ok_or_else(|| Problem::CompilerMissing("ptxas", first.into()).with_note(advice))?;
        let started = AtomicUsize::new(0);
        let results = self.workers.map(jobs.len(), 1, |(), index| {
            let (name, ptx, options) = &jobs[index];
            (self.progress)(&format!("compiling PTX {}/{}", started.fetch_add(1, Relaxed) + 1, jobs.len()));
            ptxas::assemble(&program, self.config, name, ptx, options, self.workers)
        });
        (self.progress)("");
        let mut cubins = Vec::new();
        for (&(name, ..), result) in jobs.iter().zip(results?) {
            let columns =
                if name == LTO_MODULE { ["lto.ptx", "ptxas", "", name] } else { ["ptx", "ptxas", name, "cubin"] };
            self.steps.push(Step { columns: columns.map(String::from), time: result.time });
            self.messages += &result.messages;
            cubins.push(self.storage.keep(result.cubin));
        }
        Ok(cubins)
    }

    /// Optimises the LTO IR. For a whole program or `--emit-ptx`, the result is the output file. Otherwise
    /// the IR's images give way to one module.
    pub fn optimize(&mut self, units: &mut [Unit<'a>], report: &mut Report) -> Result<Option<&'a [u8]>> {
        let compile = &self.config.compile;
        let is_lto = |image: &Image| matches!(image, Image::Lto(_));
        let other_code: Vec<_> =
            units.iter().filter(|unit| !unit.is_runtime && !unit.images.iter().all(is_lto)).collect();
        for unit in &other_code {
            report.info(Problem::PartialLto(unit.name.clone()));
        }
        let sources: Vec<(&str, Source)> = units
            .iter()
            .flat_map(|unit| unit.images.iter().filter_map(|image| Some((unit.name.as_str(), image.lto()?))))
            .collect();
        if sources.is_empty() {
            report.warn(Problem::NoLtoObjects, || vec!["compile with nvcc -dlto to get LTO IR".into()]);
            return report.check_or(Problem::MergeFailed).map(|()| None);
        }
        let host = HostUses::new(self.config, self.storage, units);
        let optimizer = Optimizer::new(self.config, &sources, report)?;
        let mut whole = compile.force_whole || !compile.force_partial && other_code.is_empty();
        let start = Instant::now();
        (self.progress)(&format!("optimising {} LTO modules", sources.len()));
        // As in nvlink, even a dead reference to something outside the IR makes the program partial.
        whole &= compile.force_whole || compile.emit_ptx || !optimizer.refers_outside();
        let mut ptx = optimizer.to_ptx(whole, host.as_ref());
        if whole && ptx.as_ref().is_ok_and(|ptx| lto::has_external_references(ptx)) {
            whole = false; // libcudadevrt may have them; if not, the link says which are undefined
            ptx = optimizer.to_ptx(whole, host.as_ref());
        }
        (self.progress)("");
        let ptx = self.storage.keep(ptx?);
        self.steps.push(Step { columns: ["lto.nvvm", "cicc", "", "lto.ptx"].map(String::from), time: start.elapsed() });
        self.workers.check_cancelled()?;
        if compile.emit_ptx {
            return Ok(Some(ptx));
        }
        let options = optimizer.ptxas_options.iter().cloned().chain((!whole).then(|| "-c".into())).collect();
        let cubin = self.assemble(&[(LTO_MODULE, ptx, options)])?[0];
        if whole {
            return Ok(Some(cubin));
        }
        let module = cubin::parse(LTO_MODULE, cubin).map_err(|flaw| flaw.in_file(LTO_MODULE))?;
        // It takes the place of the last of its sources.
        let mut module = Some(Image::Cubin(Box::new(module)));
        for unit in units.iter_mut().rev().filter(|unit| unit.images.iter().any(is_lto)) {
            unit.images.retain(|image| !is_lto(image));
            unit.images.extend(module.take());
        }
        Ok(None)
    }
}
