//! A shadow for a system without symbolic links. The files at the top and in `bin` are copies, and each directory
//! beside them is a link. Where the file system has none, it is copied too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::markers::MARKERS;
use super::tree::{Tree, entries};
use crate::foundations::sys::files::name_key;
use crate::foundations::sys::links::{link_directory, read_marker, write_marker};
use crate::foundations::toolkit::{SHADOW_MARKER, program_in};

/// Lists the real toolkit as it was, so that a user's own files are known even after that has changed.
const LIST_MARKER: &str = ".nvlink-rs-files";

/// All below `root`, as relative paths, and each directory before its entries. No link is followed.
fn walk(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = entries(root)?;
    let mut visited = 0;
    while let Some(relative) = found.get(visited).cloned() {
        visited += 1;
        let path = root.join(&relative);
        if path.symlink_metadata()?.is_dir() {
            found.extend(entries(&path)?.into_iter().map(|name| relative.join(name)));
        }
    }
    Ok(found)
}

/// Makes the shadow, with a copy of our program as its nvlink.
pub fn make(tree: &Tree) -> io::Result<()> {
    let linker = program_in(Path::new(""), "nvlink");
    let list = list_of_files(tree.real, &linker)?;
    tree.begin()?;
    write_marker(list, &tree.directory.join(LIST_MARKER))?;
    mirror(tree, Path::new(""), &linker)?;
    // Nothing may be written through a link into the real toolkit.
    let mut own = fs::File::create_new(tree.directory.join(linker))?;
    io::copy(&mut fs::File::open(tree.linker)?, &mut own).map(drop)
}

/// The text of [`LIST_MARKER`]: a line for each path in the real toolkit, and one for our `linker`.
fn list_of_files(real: &Path, linker: &Path) -> io::Result<String> {
    let mut paths = walk(real)?;
    // The toolkit may spell it in another case.
    let bin = paths.iter().find(|path| is_same_name(path, Path::new("bin"))).cloned().unwrap_or_else(|| "bin".into());
    paths.push(bin.join(linker.file_name().unwrap_or_default()));
    Ok(paths.iter().map(|path| format!("{}\n", path.display())).collect())
}

fn is_same_name(one: &Path, other: &Path) -> bool {
    one.iter().map(name_key).eq(other.iter().map(name_key))
}

/// Links or else copies all in the toolkit's `folder` but its `linker`. `bin` is always made anew.
fn mirror(tree: &Tree, folder: &Path, linker: &Path) -> io::Result<()> {
    for relative in entries(&tree.real.join(folder))?.into_iter().map(|name| folder.join(name)) {
        let real = tree.real.join(&relative);
        let own = tree.directory.join(&relative);
        if real.is_dir() {
            let is_linked = !is_same_name(&relative, Path::new("bin")) && link_directory(&real, &own).is_ok();
            if !is_linked {
                fs::create_dir(own)?;
                mirror(tree, &relative, linker)?;
            }
        } else if !is_same_name(&relative, linker) {
            fs::hard_link(&real, &own).or_else(|_| fs::copy(&real, &own).map(drop))?;
        }
    }
    Ok(())
}

/// Empties `directory` if it holds a shadow or nothing. Otherwise this changes nothing and gives `false`.
pub fn remove(directory: &Path) -> io::Result<bool> {
    let found = walk(directory)?;
    if read_marker(&directory.join(SHADOW_MARKER)).is_none() {
        return Ok(found.is_empty());
    }
    let list = read_marker(&directory.join(LIST_MARKER)).unwrap_or_default();
    let list = list.to_string_lossy();
    let last = [LIST_MARKER, SHADOW_MARKER];
    let ours: HashSet<&Path> = list.lines().chain(MARKERS).chain(last).map(Path::new).collect();
    // Anything that is not on the list is the user's own.
    if found.iter().any(|relative| !ours.contains(relative.as_path())) {
        return Ok(false);
    }
    // Two markers go last, so that a run that is interrupted can be repeated.
    let mut top = entries(directory)?;
    top.sort_by_key(|name| last.iter().position(|marker| name == Path::new(marker)));
    for path in top.into_iter().map(|name| directory.join(name)) {
        // This removes a link to a directory, and never what it leads to.
        if path.symlink_metadata()?.is_file() {
            fs::remove_file(path)?;
        } else {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(true)
}

pub fn usage(directory: &Path) -> String {
    format!(
        "For nvcc:                  set \"PATH={}\\bin;%PATH%\"\n\
         For CMake with Ninja:      cmake \"-DCMAKE_CUDA_COMPILER={}\" ...   (in a fresh build directory)\n",
        directory.display(),
        program_in(directory, "nvcc").display().to_string().replace('\\', "/")
    )
}
