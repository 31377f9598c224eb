//! The checks of the options against each other, and what follows from the options.

use std::cell::Cell;

use super::link::{self, nvl_link_params};
use super::nvl_status;
use super::parser::nvl_parser;
use super::result::nvl_result;
use super::status_of;
use crate::foundations::target::{Release, Variant};
use crate::interfaces::driver::Goal;
use crate::linking::config::{ApiVersion, Config, CubinKind, Task};
use crate::linking::dialect::Dialect;

/// Mode: a plain link, for a target before sm_90.
pub const NVL_MODE_NORMAL: u32 = 0;
/// Mode: a compute_ target, whose code the driver links at run time.
pub const NVL_MODE_PASSTHROUGH: u32 = 2;
/// Mode: link-time optimisation, for any sm_ target.
pub const NVL_MODE_LTO: u32 = 4;
/// Mode: a plain link, from sm_90.
pub const NVL_MODE_SASS: u32 = 6;

/// Script type: no --gen-host-linker-script.
pub const NVL_SCRIPT_NONE: u32 = 0;
/// Script type: lcs-aug, an addition to the host linker's script.
pub const NVL_SCRIPT_ADDITION: u32 = 1;
/// Script type: lcs-abs, the whole script.
pub const NVL_SCRIPT_WHOLE: u32 = 2;

/// The settings that a link would have. Later releases may add fields at the end.
#[repr(C)]
#[derive(Default)]
pub struct nvl_derived {
    /// sizeof(nvl_derived), set by the caller. Later releases accept every earlier size.
    pub size: usize,
    /// An NVL_MODE_ value.
    pub mode: u32,
    /// The target's number, such as 90.
    pub sm: u32,
    /// False for --help, --version and other requests that link nothing; all else but `script_type` is then zero.
    pub is_link: bool,
    /// Also after -dlto.
    pub link_time_opt: bool,
    /// Also after -r.
    pub force_partial_lto: bool,
    /// True unless --ignore-host-info, -r, --kernels-used or --variables-used is given.
    pub use_host_info: bool,
    pub relocatable_link: bool,
    /// False after --suppress-debug-info.
    pub debug: bool,
    /// Also after -g.
    pub verbose_tkinfo: bool,
    /// False after --dont-reserve-null-pointer.
    pub reserve_null_pointer: bool,
    /// An NVL_SCRIPT_ value.
    pub script_type: u32,
    /// Of --cuda-api-version, but at most the release's; without it, the release's. That is --cuda-release or 13.0.
    pub api_major: u32,
    pub api_minor: u32,
    /// The threads of the optimiser. With --emit-ptx, those of --split-compile-extended count as these.
    pub split_compile: i32,
    /// The threads of the optimiser and ptxas; 1 with --emit-ptx.
    pub split_compile_extended: i32,
    /// From sm_100.
    pub mercury_mode: bool,
    /// From sm_90, with LTO too.
    pub sass_mode: bool,
    /// Above sm_72.
    pub new_elf_style: bool,
    /// The host objects' references decide which kernels stay.
    pub host_info_active: bool,
    /// Also after -r.
    pub ignore_host_info: bool,
    /// LTO treats its IR as a part of a program, whatever the inputs are.
    pub partial_lto_active: bool,
    /// A compute_ target.
    pub virtual_target: bool,
    /// The target has the suffix `a`.
    pub specific_target: bool,
    pub stack_protector_specified: bool,
    pub stack_protector_threshold_specified: bool,
}

/// The size of `nvl_derived` in the first release that had it.
const FIRST_SIZE: usize = std::mem::offset_of!(nvl_derived, script_type);

fn mode(config: &Config) -> u32 {
    if config.virtual_target {
        NVL_MODE_PASSTHROUGH
    } else if config.compile.lto {
        NVL_MODE_LTO
    } else if config.arch.has_sass_mode() {
        NVL_MODE_SASS
    } else {
        NVL_MODE_NORMAL
    }
}

/// The version of `--cuda-api-version`, or without it that of `release`. If both have the same major number, it is the
/// lower of the two.
fn api_version(config: &Config, release: Release) -> ApiVersion {
    let own = ApiVersion { major: release.major().into(), minor: (release.0 % 10).into() };
    match config.compile.api_version.as_deref().and_then(ApiVersion::parse) {
        Some(asked) if asked.major == own.major => asked.min(own),
        Some(asked) => asked,
        None => own,
    }
}

/// The settings of the task's first link, as C sees them. The size is left at 0.
fn derive(task: &Task) -> nvl_derived {
    let config = match task {
        Task::Link(config) => config,
        Task::WholeStep(links, _) => &links[0],
        Task::HostScript(script) => {
            let script_type = if script.whole { NVL_SCRIPT_WHOLE } else { NVL_SCRIPT_ADDITION };
            return nvl_derived { script_type, ..nvl_derived::default() };
        }
        _ => return nvl_derived::default(),
    };
    let compile = &config.compile;
    let release = config.release.unwrap_or(Release::DEFAULT);
    let api = api_version(config, release);
    let (split, split_extended) = if compile.emit_ptx {
        (compile.split.or(compile.split_extended), None)
    } else {
        (compile.split, compile.split_extended)
    };
    nvl_derived {
        size: 0,
        mode: mode(config),
        sm: config.arch.sm,
        is_link: true,
        link_time_opt: config.compile.lto,
        force_partial_lto: config.compile.lto && config.compile.force_partial,
        use_host_info: config.use_host_info,
        relocatable_link: matches!(config.kind, CubinKind::Relocatable),
        debug: config.debug,
        verbose_tkinfo: config.verbose_note,
        reserve_null_pointer: config.reserve_null_pointer,
        script_type: NVL_SCRIPT_NONE,
        api_major: api.major,
        api_minor: api.minor,
        split_compile: split.unwrap_or(1) as i32,
        split_compile_extended: split_extended.unwrap_or(1) as i32,
        mercury_mode: Dialect::new(release, config.arch).has_mercury,
        sass_mode: config.arch.has_sass_mode(),
        new_elf_style: config.arch.has_new_elf_style(),
        host_info_active: config.use_host_info,
        ignore_host_info: config.ignore_host_info,
        partial_lto_active: compile.lto && compile.force_partial,
        virtual_target: config.virtual_target,
        specific_target: config.arch.variant == Variant::Specific,
        stack_protector_specified: compile.stack_protector.is_some(),
        stack_protector_threshold_specified: compile.stack_protector_threshold.is_some(),
    }
}

/// Makes the checks of the options that `nvl_link` would make with these arguments, and links nothing. If they pass,
/// it fills `*derived`, which may be NULL; if not, it returns NVL_ERROR_PARSE and the diagnostics say why. The rules
/// for `params`, `result` and threads are those of `nvl_link`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvl_check_options(
    parser: Option<&nvl_parser>,
    params: *const nvl_link_params,
    derived: *mut nvl_derived,
    result: *mut *mut nvl_result,
) -> nvl_status {
    // SAFETY: the caller passes arguments as said above, and `derived` has the size that it states.
    status_of(|| unsafe {
        if !result.is_null() {
            result.write(std::ptr::null_mut());
        }
        // The caller sets only the size, so nothing else may be read.
        let size = derived.cast::<usize>().as_ref().copied();
        if size.is_some_and(|size| ![FIRST_SIZE, size_of::<nvl_derived>()].contains(&size)) {
            return Err(nvl_status::NVL_ERROR_SIZE);
        }
        let found = Cell::default();
        link::run(parser, params, Goal::CheckOptions(&|task| found.set(derive(task))), result)?;
        // Only `size` bytes are copied, since the caller's record may be the shorter one of the first release.
        if let Some(size) = size {
            let found = nvl_derived { size, ..found.take() };
            derived.cast::<u8>().copy_from((&raw const found).cast(), size);
        }
        Ok(())
    })
}
