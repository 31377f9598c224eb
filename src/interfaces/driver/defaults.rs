//! The settings that can also come from the caller, the environment or the shadow toolkit.

use std::env::var_os;
use std::path::PathBuf;

use super::Settings;
use crate::linking::compile::Cache;
use crate::linking::config::{CacheOptions, Config};

const DEFAULT_MEBIBYTES: u64 = 2048;

/// The cache to use, if any. The first to name one decides: the command line, the caller, the environment, the shadow
/// toolkit. An empty name means none.
pub fn cache(options: &CacheOptions, settings: &Settings) -> Option<Cache> {
    let named = options.directory.clone().or_else(|| settings.cache_directory.map(PathBuf::from));
    let directory = named
        .or_else(|| var_os("NVLINK_RS_CACHE_DIR").map(PathBuf::from))
        .or_else(|| settings.shadow.defaults.cache.clone())?;
    let mebibytes = options.mebibytes.or_else(|| var_os("NVLINK_RS_CACHE_SIZE")?.to_str()?.parse().ok());
    if directory.as_os_str().is_empty() {
        return None;
    }
    Some(Cache::new(&directory, mebibytes.unwrap_or(DEFAULT_MEBIBYTES).saturating_mul(1 << 20)))
}

/// Whether LTO is to be thin. The variable can also switch off what the shadow toolkit has switched on.
pub fn is_thin(config: &Config, settings: &Settings) -> bool {
    let from_environment = var_os("NVLINK_RS_THIN_LTO").map(|value| !value.is_empty() && value != "0");
    config.compile.thin_lto || from_environment.unwrap_or(settings.shadow.defaults.thin_lto)
}
