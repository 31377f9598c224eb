//! The *stub* is the C++ file in the toolkit from which nvcc compiles the code that registers a fatbin. We write that
//! code ourselves, unless a host option could change it. Then the host compiler compiles the stub around our fatbin.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Options that can change how fast the registration code is, but neither what it does nor which files appear.
const HARMLESS: &str = "-c -w -m64 -pipe -pthread -pedantic -pedantic-errors -rdynamic -shared -static -pie -no-pie \
    -g -g0 -g1 -g2 -g3 -ggdb -ggdb3 -gz -mfma -mf16c -mbmi -mbmi2 -mpopcnt -mlzcnt -maes -mpclmul -mcx16 -mmmx";
/// The same of `-fNAME` and `-fno-NAME`.
const HARMLESS_FEATURES: &str = "PIC pic PIE pie openmp openmp-simd exceptions rtti strict-aliasing omit-frame-pointer \
    function-sections data-sections fast-math math-errno trapping-math finite-math-only plt visibility-inlines-hidden \
    semantic-interposition unroll-loops inline inline-functions permissive wrapv common signed-char unsigned-char lto \
    fat-lto-objects asynchronous-unwind-tables color-diagnostics aligned-new sized-deallocation lifetime-dse";
const HARMLESS_STARTS: &str = "-I -L -l -O -W -std= -stdlib= -march= -mtune= -mcpu= -msse -mssse -mavx -mfpmath= \
    -gdwarf -ftree- -fno-tree- -fdiagnostics-color -fdiagnostics-show -fmessage-length= -fmax-errors= -ftemplate- \
    -fconstexpr- -fstack-protector -fno-stack-protector -fstack-clash -fcf-protection -ffile-prefix-map= \
    -fdebug-prefix-map= -fmacro-prefix-map= -flto= -fuse-ld= -fopenmp= -ffp-contract= -frandom-seed= -finline-limit=";
/// The macros by which nvcc tells the stub what to include, and what to do beside.
const FATBIN_MACRO: &str = "FATBINFILE";
const IDS_MACRO: &str = "REGISTERLINKBINARYFILE";
const EMPTY_MACROS: [&str; 3] =
    ["__NV_EXTRA_INITIALIZATION=", "__NV_EXTRA_FINALIZATION=", "__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__"];
/// How the names start that the stub pastes together or takes from the files that it includes.
const NAMES_IN_INCLUDES: [&str; 6] = ["__cudaRegister", "__CUDAFATBIN", "__fat", "FATBIN", "fatbin", "STD_OS_"];

/// nvcc's command that compiles the stub.
#[derive(Default)]
pub struct Compile {
    pub command: Vec<String>,
    pub object: String,
    /// The two files that the stub includes.
    pub fatbin_source: PathBuf,
    pub ids: PathBuf,
    pub hides_symbols: bool,
    /// The first option that could change the registration code.
    pub obstacle: Option<String>,
}

/// Whether one of the lists of harmless options has this one. `-Wa,` and `-Wp,` do not count, though `-W` is listed.
fn is_harmless(word: &str) -> bool {
    let feature = word.strip_prefix("-fno-").or(word.strip_prefix("-f"));
    let is_listed = HARMLESS.split(' ').any(|known| known == word)
        || HARMLESS_FEATURES.split(' ').any(|known| Some(known) == feature)
        || HARMLESS_STARTS.split(' ').any(|start| word.starts_with(start));
    let is_passed_on = word.starts_with("-Wa,") || word.starts_with("-Wp,");
    is_listed && !is_passed_on
}

/// Whether an option could change the registration code. `whole` is `word` joined with its value, if that is the next
/// word. `names` are all the names in the stub.
fn could_change_stub(word: &str, whole: &str, names: &HashSet<&str>) -> bool {
    // A macro matters only if the stub, or a file that it includes, may use its name.
    if let Some(definition) = whole.strip_prefix("-D").or(whole.strip_prefix("-U")) {
        let name = definition.split(['=', '(']).next().unwrap_or_default();
        return names.contains(name) || NAMES_IN_INCLUDES.iter().any(|start| name.starts_with(start));
    }
    let is_usual = whole == "-xc++" || word.starts_with("-isystem") || word == "-Xlinker";
    !is_usual && !is_harmless(whole)
}

impl Compile {
    /// Reads a command of gcc or clang, and notes its object, the two included files, the visibility, and the first
    /// option that could change the stub. `None` unless it compiles the toolkit's stub with files from `scratch`.
    pub fn read(command: &[String], scratch: &Path) -> Option<Self> {
        let [_, options @ .., stub, flag, object] = command else { return None };
        let text = std::fs::read_to_string(stub).ok()?;
        if !stub.ends_with("/crt/link.stub") || flag != "-o" {
            return None;
        }
        let names: HashSet<_> = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').collect();
        let mut compile = Compile { command: command.into(), object: object.clone(), ..Compile::default() };
        let mut words = options.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let takes_next = ["-D", "-U", "-I", "-isystem", "-x", "-Xlinker"].contains(&word);
            let whole = format!("{word}{}", if takes_next { words.next()? } else { "" });
            if whole.strip_prefix("-D").is_some_and(|definition| compile.note_nvccs_macro(definition, scratch)) {
                continue;
            }
            if let Some(visibility @ ("default" | "hidden")) = word.strip_prefix("-fvisibility=") {
                compile.hides_symbols = visibility == "hidden";
            } else if could_change_stub(word, &whole, &names) {
                compile.obstacle.get_or_insert(whole);
            }
        }
        (compile.fatbin_source.starts_with(scratch) && compile.ids.starts_with(scratch)).then_some(compile)
    }

    /// Returns whether this is one of nvcc's own macros for the stub, and notes the file that it names, if any.
    fn note_nvccs_macro(&mut self, definition: &str, scratch: &Path) -> bool {
        let (name, value) = definition.split_once('=').unwrap_or_default();
        let file = Path::new(value.trim_matches('"'));
        match name {
            FATBIN_MACRO if file.starts_with(scratch) => self.fatbin_source = file.into(),
            IDS_MACRO if file.starts_with(scratch) => self.ids = file.into(),
            _ => return EMPTY_MACROS.contains(&definition),
        }
        true
    }

    /// The command, with any `-flto` cancelled. Otherwise the assembler would run in the host link, when the fatbin's
    /// file is gone.
    pub fn without_lto(&self) -> Vec<String> {
        let is_lto = self.command.iter().any(|word| word.starts_with("-flto"));
        self.command.iter().cloned().chain(is_lto.then(|| "-fno-lto".into())).collect()
    }
}

/// What the stub includes in place of fatbinary's text. The assembler takes the fatbin's bytes from their file.
pub fn fatbin_source(fatbin: &Path) -> String {
    // Each byte of the path becomes an octal escape for the assembler, whose backslash is doubled for C++.
    let escaped: String = fatbin.as_os_str().as_encoded_bytes().iter().map(|byte| format!("\\\\{byte:03o}")).collect();
    format!(
        r#"asm(".pushsection .nv_fatbin, \"a\"\n.balign 8\nfatbinData:\n.incbin \"{escaped}\"\n.popsection\n.ident \"nvlink-rs {}\"");
extern "C" const unsigned long long fatbinData[];
static const __fatBinC_Wrapper_t __fatDeviceText __attribute__((aligned(8), section(FATBIN_CONTROL_SECTION_NAME))) =
    {{FATBINC_MAGIC, FATBINC_LINK_VERSION, fatbinData, __cudaPrelinkedFatbins}};
"#,
        nvlink_rs::VERSION
    )
}
