//! The checks of the options against each other, and what follows from the options.

use std::cell::Cell;

use super::link::{self, nvl_link_params};
use super::nvl_status;
use super::parser::nvl_parser;
use super::result::nvl_result;
use super::status_of;
use crate::config::{Product, Task};
use crate::driver::Goal;

/// Mode: a plain link, for a target before sm_90.
pub const NVL_MODE_NORMAL: u32 = 0;
/// Mode: a compute_ target, whose code the driver links at run time.
pub const NVL_MODE_PASSTHROUGH: u32 = 2;
/// Mode: link-time optimisation, for any sm_ target.
pub const NVL_MODE_LTO: u32 = 4;
/// Mode: a plain link, from sm_90.
pub const NVL_MODE_SASS: u32 = 6;

/// The settings that a link would have. Later releases may add fields at the end.
#[repr(C)]
#[derive(Default)]
pub struct nvl_derived {
    /// sizeof(nvl_derived), set by the caller.
    pub size: usize,
    /// An NVL_MODE_ value.
    pub mode: u32,
    /// The target's number, such as 90.
    pub sm: u32,
    /// False for --help, --version and other requests that link nothing; all else is then zero.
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
}

fn derive(task: &Task) -> nvl_derived {
    let config = match task {
        Task::Link(config) => config,
        Task::Package(links, _) => &links[0],
        _ => return nvl_derived::default(),
    };
    nvl_derived {
        size: 0,
        mode: match () {
            _ if config.virtual_target => NVL_MODE_PASSTHROUGH,
            _ if config.compile.lto => NVL_MODE_LTO,
            _ if config.arch.has_sass_mode() => NVL_MODE_SASS,
            _ => NVL_MODE_NORMAL,
        },
        sm: config.arch.sm,
        is_link: true,
        link_time_opt: config.compile.lto,
        force_partial_lto: config.compile.lto && config.compile.force_partial,
        use_host_info: config.use_host_info,
        relocatable_link: matches!(config.product, Product::Relocatable),
        debug: config.debug,
        verbose_tkinfo: config.verbose_note,
        reserve_null_pointer: config.reserve_null_pointer,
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
        let (size, found) = (derived.cast::<usize>().as_ref().copied(), Cell::default());
        if size.is_some_and(|size| size != size_of::<nvl_derived>()) {
            return Err(nvl_status::NVL_ERROR_SIZE);
        }
        link::run(parser, params, Goal::CheckOptions(&|task| found.set(derive(task))), result)?;
        if let Some(size) = size {
            derived.write(nvl_derived { size, ..found.take() });
        }
        Ok(())
    })
}
