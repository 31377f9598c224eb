//! The settings that can also come from the caller, the environment or the shadow toolkit.

use std::env::var_os;
use std::path::PathBuf;

use super::Settings;
use crate::compile::Cache;
use crate::config::Config;
use crate::diagnostics::{Problem, Result};
use crate::reference;

const DEFAULT_MEBIBYTES: u64 = 2048;

/// The first to name one decides: the command line, the caller, the environment, the shadow toolkit. An empty name
/// means none.
pub fn cache(config: &Config, settings: &Settings) -> Option<Cache> {
    let named = config.compile.cache_directory.clone().or_else(|| settings.cache_directory.map(PathBuf::from));
    let directory = named
        .or_else(|| var_os("NVLINK_RS_CACHE_DIR").map(PathBuf::from))
        .or_else(|| settings.shadow.defaults.cache.clone())?;
    let size = config.compile.cache_mebibytes.or_else(|| var_os("NVLINK_RS_CACHE_SIZE")?.to_str()?.parse().ok());
    (!directory.as_os_str().is_empty())
        .then(|| Cache::new(&directory, size.unwrap_or(DEFAULT_MEBIBYTES).saturating_mul(1 << 20)))
}

/// The nvlink to compare with. `1` means that of the shadow's real toolkit.
pub fn reference(settings: &Settings) -> Result<Option<PathBuf>> {
    match var_os(reference::VARIABLE).filter(|value| !value.is_empty() && value != "0") {
        Some(value) if value == "1" => match &settings.shadow.real {
            Some(real) => Ok(Some(real.join("bin/nvlink"))),
            None => Err(Problem::InvalidArgument(reference::VARIABLE)
                .with_note("1 serves only in a shadow toolkit; name the nvlink")),
        },
        named => Ok(named.map(PathBuf::from)),
    }
}

/// The variable can also switch off what the shadow toolkit has switched on.
pub fn is_thin(config: &Config, settings: &Settings) -> bool {
    let from_environment = var_os("NVLINK_RS_THIN_LTO").map(|value| !value.is_empty() && value != "0");
    config.compile.thin_lto || from_environment.unwrap_or(settings.shadow.defaults.thin_lto)
}
