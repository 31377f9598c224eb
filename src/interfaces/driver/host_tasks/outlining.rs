//! Compiles PTX and LTO IR only to learn what they use. Speed matters here, and the quality of the code does not.

use std::path::PathBuf;

use crate::foundations::diagnostics::{Report, Result};
use crate::foundations::options::Parser;
use crate::foundations::workers::Workers;
use crate::interfaces::driver::compile::order::Order;
use crate::interfaces::driver::{Settings, defaults};
use crate::linking::compile::Schedule;
use crate::linking::config;
use crate::linking::input::fatbin::CodeKind;
use crate::linking::input::{Arena, Image, Source, Storage, Unit, origin};
use crate::tools::libraries::Uncompiled;

const MAX_PTX: usize = 2 << 30;

/// A cubin for each image, or `None` for one that does not compile.
pub fn compile(
    images: &[Uncompiled],
    library_paths: &[PathBuf],
    parser: &Parser,
    settings: &Settings,
    workers: &Workers,
) -> Result<Vec<Option<Vec<u8>>>> {
    let config = |image: &Uncompiled| {
        config::for_outline(parser, image.target, image.entry.code.kind == CodeKind::Lto, library_paths)
    };
    let configs = Vec::from_iter(images.iter().map(config));
    let mut orders = Vec::new();
    for config in &configs {
        orders.push(Order {
            config,
            schedule: Schedule { workers, progress: settings.progress },
            lent: settings.lent,
            cache: defaults::cache(&config.compile.cache, settings),
            is_thin: false,
            policy: Report::new("", &mut |_| {}).policy,
        });
    }
    workers.map_slow(images.len(), |at| {
        let cubin = compile_one(&images[at], &orders[at]);
        workers.check_cancelled()?;
        Ok(cubin)
    })
}

/// Compiles one image of PTX or LTO IR to a cubin. `None` if it cannot be unpacked or does not compile.
fn compile_one(Uncompiled { name, entry, .. }: &Uncompiled, order: &Order) -> Option<Vec<u8>> {
    let storage = Storage::reading();
    let options = entry.options();
    let image = if entry.code.kind == CodeKind::Lto {
        Image::Lto(Source { bytes: entry.alone(&Arena::new(&storage)).ok()?, options })
    } else {
        Image::Ptx(Source { bytes: storage.keep(origin::unpacked(entry, MAX_PTX)?), options })
    };
    let mut products =
        order.compile(&[Unit { name: name.clone(), images: vec![image], ..Unit::default() }]).products.ok()?;
    products.cubins.pop().or_else(|| products.lto_files.pop())
}
