//! Puts the compilers' cubins in the place of the images that they were made from.

use crate::formats::cubin::{self, Identity};
use crate::foundations::diagnostics::Result;
use crate::foundations::invariant::Invariant;
use crate::linking::input::{Image, Storage, Unit};

/// What nvlink calls the module that LTO makes.
pub const LTO_MODULE: &str = "lto.cubin";

/// All that the compilers made for one link. It borrows nothing, so it can be made ahead of that link.
#[derive(Default)]
pub struct Products {
    /// One for each image of PTX, in order.
    pub cubins: Vec<Vec<u8>>,
    /// What became of the LTO IR.
    pub lto_files: Vec<Vec<u8>>,
    pub is_thin: bool,
    /// The optimiser was told what the host uses.
    pub follows_host: bool,
}

/// What LTO leaves for the link to do.
#[derive(Clone, Copy)]
pub enum LtoOutcome<'a> {
    /// There was no LTO, or its module is linked like any other.
    Modules,
    /// The IR was all the code but the runtime's, yet it needs something that it does not define.
    IncompleteProgram,
    /// Its modules hold just the kernels that the host uses.
    ThinModules,
    /// Nothing: this is the output.
    Finished(&'a [u8]),
}

impl Products {
    /// Replaces the units' PTX and LTO IR by the cubins that were made of them, and says what LTO leaves for the link.
    pub fn install<'a>(self, units: &mut [Unit<'a>], storage: &'a Storage) -> Result<LtoOutcome<'a>> {
        let mut cubins = self.cubins.into_iter();
        for Unit { name, images, .. } in units.iter_mut() {
            for image in images.iter_mut().filter(|image| image.ptx().is_some()) {
                let cubin = storage.keep(cubins.next().or_broken("each image of PTX has been compiled"));
                *image = Image::Cubin(Box::new(cubin::parse(name, cubin).map_err(|flaw| flaw.in_file(name))?));
            }
        }
        let files = Vec::from_iter(self.lto_files.into_iter().map(|file| storage.keep(file)));
        // A single file that is no relocatable cubin is the finished output.
        match files[..] {
            [] => return Ok(LtoOutcome::Modules),
            [only] if cubin::identify(only) != (Identity::Device { relocatable: true }) => {
                return Ok(LtoOutcome::Finished(only));
            }
            _ => {}
        }
        // All the LTO IR goes, and the last unit that had any gets the modules, since `append` leaves none for others.
        let mut modules = lto_modules(files)?;
        let is_lto = |image: &Image| image.lto().is_some();
        for unit in units.iter_mut().rev().filter(|unit| unit.images.iter().any(is_lto)) {
            unit.images.retain(|image| !is_lto(image));
            unit.images.append(&mut modules);
        }
        if self.is_thin {
            Ok(LtoOutcome::ThinModules)
        } else if self.follows_host {
            Ok(LtoOutcome::IncompleteProgram)
        } else {
            Ok(LtoOutcome::Modules)
        }
    }
}

/// Parses LTO's cubins, each as a module of the name [`LTO_MODULE`].
pub fn lto_modules<'a>(cubins: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Image<'a>>> {
    let parse = |cubin| cubin::parse(LTO_MODULE, cubin).map_err(|flaw| flaw.in_file(LTO_MODULE));
    cubins.into_iter().map(|cubin| Ok(Image::Cubin(Box::new(parse(cubin)?)))).collect()
}
