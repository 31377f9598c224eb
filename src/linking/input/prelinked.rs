//! Leaves out the modules that an earlier device link has linked already.

use foldhash::HashSet;

use super::{Absence, Unit};
use crate::formats::cubin::Module;

/// Removes the modules that a device link's object among the units covers. `nvcc -dlink` makes an object that registers
/// its modules with its own linked code. Those modules are neither linked nor registered again, wherever they and that
/// object stand.
pub fn drop_covered_modules(units: &mut [Unit]) {
    let covered: HashSet<&[u8]> = units.iter().flat_map(|unit| unit.covered_ids.iter().copied()).collect();
    if covered.is_empty() {
        return;
    }
    for unit in units.iter_mut().filter(|unit| unit.module_ids.iter().any(|id| covered.contains(id))) {
        // The ids run parallel to the images. An image whose id is not known stays.
        let mut ids = unit.image_ids.iter();
        unit.images.retain(|_| ids.next().is_none_or(|id| !covered.contains(id)));
        unit.digests.retain(|module| !covered.contains(module.id));
        unit.module_ids.retain(|id| !covered.contains(id));
        // With all its modules covered, the only absence that the unit keeps is that of code for this target.
        if unit.module_ids.is_empty() {
            unit.absence = unit.absence.take().filter(|absence| matches!(absence, Absence::OtherTargets(_)));
        }
    }
}

/// Removes the images that `nvcc -r` has merged into an earlier one. It puts its linked module first in an object,
/// followed by the modules that it came from. Only a module that adds something, as one that `ld -r` has added later
/// would, is linked too.
pub fn drop_merged_images<'a>(unit: &mut Unit<'a>) {
    fn definitions<'m, 'a>(module: &'m Module<'a>) -> impl Iterator<Item = &'a [u8]> + 'm {
        let visible = module.symbols.iter().filter(|symbol| !symbol.is_local() || symbol.is_kernel());
        visible.filter(|symbol| symbol.is_defined()).map(|symbol| symbol.name)
    }
    // An image stays if it is the first, or defines a name that no earlier one does.
    let mut defined = HashSet::default();
    let mut stays = Vec::with_capacity(unit.images.len());
    for (at, image) in unit.images.iter().enumerate() {
        let before = defined.len();
        defined.extend(image.module().into_iter().flat_map(definitions));
        stays.push(at == 0 || defined.len() > before);
    }
    let (mut for_images, mut for_ids) = (stays.iter(), stays.iter());
    unit.images.retain(|_| for_images.next() == Some(&true));
    unit.image_ids.retain(|_| for_ids.next() == Some(&true));
}
