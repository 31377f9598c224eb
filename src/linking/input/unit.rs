//! What one file or archive member gives to a link.

use std::path::PathBuf;

use super::digest::ImageDigest;
use super::fatbin::Code;
use crate::formats::cubin::Module;

/// Code that a compiler must still translate, with the options that it was made with.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub bytes: &'a [u8],
    pub options: &'a [u8],
}

pub enum Image<'a> {
    Cubin(Box<Module<'a>>),
    Ptx(Source<'a>),
    /// A fatbin with one entry of LTO IR.
    Lto(Source<'a>),
}

impl<'a> Image<'a> {
    pub fn module(&self) -> Option<&Module<'a>> {
        if let Image::Cubin(module) = self { Some(module) } else { None }
    }

    pub fn ptx(&self) -> Option<Source<'a>> {
        if let Image::Ptx(source) = self { Some(*source) } else { None }
    }

    pub fn lto(&self) -> Option<Source<'a>> {
        if let Image::Lto(source) = self { Some(*source) } else { None }
    }
}

pub enum Lender<'a> {
    File(PathBuf),
    Memory(&'a [u8]),
}

/// Why a file or member gave no code.
pub enum Absence {
    /// It has relocatable code, for these targets only.
    OtherTargets(Vec<Code>),
    NotRelocatable,
    /// Its host code refers to a fatbin that it no longer has.
    Stripped,
    SharedLibrary,
    NoDeviceCode,
}

/// The digest of the image that was taken from the module with this id.
pub struct ModuleDigest<'a> {
    pub id: &'a [u8],
    pub digest: ImageDigest,
}

/// One file or archive member.
#[derive(Default)]
pub struct Unit<'a> {
    pub name: String,
    pub in_archive: bool,
    /// Its archive lies in another.
    pub is_in_nested_archive: bool,
    /// It comes from libcudadevrt.
    pub is_runtime: bool,
    /// A bare cubin in an archive: linked only if it defines something that is needed.
    pub on_demand: bool,
    pub images: Vec<Image<'a>>,
    /// Its PTX was taken, since its machine code would have to be scheduled again.
    pub has_ptx_in_place_of_code: bool,
    pub absence: Option<Absence>,
    /// Of a program or a shared library that can lend its device functions, where its bytes are.
    pub lender: Option<Lender<'a>>,
    /// Why it gives no code, where its user will have expected some and nvlink says nothing.
    pub remark: Option<&'static str>,
    /// The names under which the host program registers these modules.
    pub module_ids: Vec<&'a [u8]>,
    /// The id of each image, if that is known.
    pub image_ids: Vec<&'a [u8]>,
    /// Of each module's image as it was read, if the link records that.
    pub digests: Vec<ModuleDigest<'a>>,
    /// The modules that the device link which made this object has linked already.
    pub covered_ids: Vec<&'a [u8]>,
    pub host_kernels: Vec<&'a [u8]>,
    pub host_variables: Vec<&'a [u8]>,
    /// Host code may use any kernel, for all that this unit tells.
    pub hides_host_references: bool,
    /// Its host code finds kernels by name, which leaves no reference.
    pub looks_kernels_up: bool,
}

impl<'a> Unit<'a> {
    pub fn modules(&self) -> impl DoubleEndedIterator<Item = &Module<'a>> {
        self.images.iter().filter_map(Image::module)
    }
}
