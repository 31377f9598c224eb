//! Every message, with its stable code. Where nvlink has the message too, the text is nvlink's: tools match on it.

use crate::foundations::options::ParseError;
use crate::foundations::target::Release;

macro_rules! problems {
    ($($code:literal $variant:ident $(($($field:ty),*))? => $text:literal,)*) => {
        #[derive(Debug, Clone, thiserror::Error)]
        pub enum Problem {
            $(#[error($text)] $variant $(($($field),*))?,)*
        }

        impl Problem {
            pub fn code(&self) -> &'static str {
                match self {
                    $(Problem::$variant { .. } => $code,)*
                }
            }
        }
    };
}

type Literal = &'static str;

problems! {
    // The command line.
    "bad-option" Options(ParseError) => "{0}",
    "option-redefined" Redefined(String) => "incompatible redefinition for option '{0}', the last value of this option was used",
    "conflicting-options" ConflictingOptions(Literal, Literal) => "Conflicting options '{0}' and '{1}'",
    "conflicting-options" InputsWithHostScript => "Input files are not allowed with -ghls option; use --help for more information",
    "option-overridden" HostInfoOverridden => "ignore -use-host-info because -kernels-used or -variables-used is specified",
    "option-overridden" SplitWithPtx => "Incompatible options '-emit-ptx' and '-split-compile-extended', using '-split-compile'",
    "option-incomplete" PreserveRelocations(String) => "Option '--preserve-relocs' is not fully implemented for gpu archtecture '{0}' and may not work as expected",
    "missing-option" MissingArch => "Unknown arch name '(null)'",
    "missing-option" NoInputs => "No input files specified; use option --help for more information",
    "missing-option" NoOutput => "Must specify output file with -o option",
    "missing-option" NoNvvmPath => "-nvvmpath should be specified with -lto",
    "bad-option" InvalidArgument(Literal) => "Invalid argument for option '{0}'",
    "bad-option" LtoTarget(String) => "Link target of '{0}' is virtual target that is not JIT-able; use 'sm_' target instead",
    "bad-option" ApiVersionSyntax => "--cuda-api-version value cannot be parsed",
    "bad-option" ApiVersionMajor => "--cuda-api-version major number must be == toolkit version",
    "unsupported" LinuxOnly(Literal) => "Option '{0}' works only on Linux",
    "unsupported" Refused(Literal, Literal) => "Option '{0}' is refused: {1} are not supported",

    // Inputs.
    "unreadable-input" UnreadableInput(String) => "Could not open input file '{0}'",
    "malformed-input" Malformed(String, String) => "Input file '{0}' is malformed: {1}",
    "malformed-input" WrongFormat(Literal) => "{0}",
    "unsupported" Unsupported(String, String) => "Input file '{0}' is not supported: {1}",
    "input-not-linked" NotLinked(String, Literal) => "nothing is linked from '{0}': {1}",
    "incompatible-library" IncompatibleLibrary(String, String) => "Skipping incompatible '{0}' when searching for -l{1}",
    "arch-not-found" ArchNotFound(String, String) => "SM Arch ('{0}') not found in '{1}'",
    "malformed-input" NoFatbin(String) => "Could not find fatbin in '{0}'",
    "arch-mismatch" ArchMismatch(String, String) => "Input file '{0}' arch does not match target '{1}'",
    "needs-rescheduling" NeedsRescheduling(String, String, String) => "Input file '{0}' has machine code for {1} and no PTX, and that code is not scheduled for {2}",
    "needs-recompiling" OldTensorMemory(String, Release) => "Input file '{0}' uses tcgen05 instructions as CUDA {1} compiled them, which differs from CUDA 13",
    "extensible-program" ExtensibleWithOthers(String) => "'{0}': -ewp compiled objects should only link with libcudadevrt",
    "newer-toolkit" NewerToolkit(String, Release) => "Input file '{0}' is from CUDA {1}, newer than the releases that this linker knows",
    "newer-toolkit" NewerThanNamed(String, u16, u16) => "Input file '{0}' newer than toolkit ({1} vs {2})",
    "older-toolkit" OlderToolkit(String, Release) => "Input file '{0}' is from CUDA {1}, older than the releases that this linker knows",
    "missing-attribute" NoIsaClass(u32, String) => "Output is limited to run on SM Arch '{0}' only, due to missing attribute 'ISA_CLASS' in input file '{1}'",

    // NVIDIA's compilers.
    "compiler-missing" CompilerMissing(Literal, String) => "Could not find {0}, which is needed to compile '{1}'",
    "compiler-missing" NoHelper(String) => "Could not start the process that runs nvJitLink: {0}",
    "compiler-mismatch" CompilersDoNotFit(String, String) => "{0} cannot compile {1}",
    "compiler-mismatch" IrTooNew(String, String) => "{0} cannot read the LTO IR in '{1}', which is damaged or of a later CUDA",
    "compiler-failed" CompilerFailed(Literal, String, String) => "{0} failed on '{1}': {2}",
    "compiler-failed" CompilerFailedOnProgram(Literal, usize, String) => "{0} failed on the program that LTO makes of {1} modules: {2}",
    "partial-lto" PartialLto(String) => "requested LTO but '{0}' not built for LTO so doing partial LTO",
    "lto-message" OptimizerSays(String) => "{0}",
    "lto-undivided" Undivided(String) => "{0}",
    "lto-not-requested" LtoObjects => "LTO objects found, use -dlto",
    "no-lto-objects" NoLtoObjects => "Ignoring -dlto option because no LTO objects found",
    "mixed-line-information" MixedLineInformation =>
        "Some objects do not have '-lineinfo' specified but others do; will build everything with '-lineinfo'",
    "lto-option-mismatch" LtoOptionMismatch(Literal) => "Cicc option values for '{0}' do not match",

    // Symbols and resources.
    "undefined-reference" Undefined(String, String) => "Undefined reference to '{0}' in '{1}'",
    "multiple-definition" MultipleDefinition(String, String, String) => "Multiple definition of '{0}' in '{1}', first defined in '{2}'",
    "multiple-definition" RegisteredTwice(String) => "Two inputs register a module named '{0}'",
    "size-mismatch" SizeMismatch(String, String, String) => "Size doesn't match for '{0}' in '{1}', first specified in '{2}'",
    "size-mismatch" CommonTooLarge(String, String) => "Common symbol '{0}' in file '{1}' has larger size than initialization",
    "space-mismatch" SpaceMismatch(String, String, String) => "Memory space doesn't match for '{0}' in '{1}', first specified in '{2}'",
    "prototype-mismatch" PrototypeMismatch(String, String, String) => "Prototype doesn't match for '{0}' in '{1}', first defined in '{2}'",
    "managed-mismatch" ManagedMismatch(String, String, String) => "Managed attribute doesn't match for '{0}' in '{1}', first specified in '{2}'",
    "kernel-mismatch" KernelMismatch(String) => "Function '{0}' not declared __global__ in all source files",
    "parameter-mismatch" ParameterBankMismatch(String) => "Duplicate weak parameter bank for '{0}' is not the same size",
    "sanitizer-mismatch" SanitizerMismatch(String, u16, u16) => "Cannot link sanitized object '{0}' from version {1} with sanitized object from a different toolkit version ({2})",
    "unsupported" UnifiedWithoutIndex => "Unified symbols found but index file not specified.",
    "load-failed" LoadFailed => "elfLink internal error",
    "merge-failed" MergeFailed => "merge_elf failed",
    "too-many-registers" TooManyRegisters(String, u32, String, u32) => "entry function '{0}' with max regcount of {1} calls function '{2}' with regcount of {3}",
    "too-much-shared" TooMuchShared(String, u64, u64) => "Entry function '{0}' uses too much shared data ({1:#x} bytes, {2:#x} max)",
    "too-much-constant" TooMuchConstant(u64, u64) => "File uses too much global constant data ({0:#x} bytes, {1:#x} max)",
    "too-much-constant" TooManyLiterals(String) => "Entry function '{0}' uses too much data for compiler-generated constants; please recompile with -Xptxas --disable-optimizer-constants",
    "too-many-textures" TooManyImages(usize, Literal, String) => "More than {0} {1} used in entry function '{2}'",
    "mixed-cta-groups" MixedCtaGroups(String) => "Function '{0}' uses single CTA(.cta_group::1) and CTA pair granularity(.cta_group::2) and that is not allowed.",
    "reserved-shared" ReservedShared(String) => "Function '{0}' uses reserved shared memory when not allowed.",
    "unknown-stack-size" UnknownStack(String) => "Stack size for entry function '{0}' cannot be statically determined",
    "relocation-overflow" RelocationOverflow(String, String, String, i64) => "Relocation {0} against '{1}' in '{2}' cannot hold the value {3:#x}",
    "unsafe-relink" FixedAddresses(String, Literal) => "Input file '{0}' has fixed addresses for its {1}, which cannot hold in this link",
    "no-such-symbol" NoSuchSymbol(String) => "--why-live: no input has a symbol '{0}'",

    "kernel-removed" LookedUpKernel(String, String) => "{0} is removed, as no host code names it, yet '{1}' looks kernels up by name; if it launches this one, link with -Xnvlink --ignore-host-info",

    // --check.
    "not-device-linked" Uncovered(String) => "No device link covers {0}",
    "device-linked-twice" CoveredTwice(String) => "Two device links cover {0}",
    "stale-device-link" StaleLink(String, String) => "The device link in '{0}' covers {1}, which the host link lacks",
    "module-linked-twice" ModuleRepeated(String, String) => "'{0}' holds {1} twice",
    "device-link-too-early" LinkTooEarly(String, String) => "The device link in '{0}' comes before {1}, so the host linker passes it over",
    "shared-library-boundary" AcrossBoundary(String, String, String) => "{0} needs the device symbol {1}, which is on the other side of a shared library's boundary, in '{2}'",
    "left-out-of-device-link" LeftOut(String, String) => "The device link for {1} has left out {0}",
    "left-out-of-device-link" Dropped(String, String) => "The device link in '{0}' has dropped {1}",
    "left-out-of-device-link" FatbinLost(String) => "The code of the device link in '{0}' is not found",
    "no-code-for-gpu" NoCodeForGpu(String, String) => "{1} cannot run {0}",
    "host-lto" HiddenByLto(String) => "The host compiler's -flto hides the device code of {0}",
    "mixed-toolkits" MixedToolkits(String, Release, String, Release) => "{0} is from CUDA {1}, and {2} from CUDA {3}",
    "stale-device-link" OutdatedLink(String, String) => "The device link in '{0}' has other code than {1}",
    "kernel-exported-twice" ExportedTwice(String, String, String) => "'{0}' and '{1}' were built for different GPUs, and both export {2}",
    "twin-not-registered" OtherTwin(String, String, String) => "'{0}' names {2} by another address than '{1}' registers",
    "local-template-stub" LocalStub(String) => "The host linker cannot see {0}",
    "host-link-too-large" HostLinkTooLarge(String) => "The host link has {0} of code and data",
    "stale-device-link" RenamedModule(String, String) => "The device link in '{0}' is for an earlier compile of {1}",
    "stale-device-link" NeverCalled(String, String) => "The device link in '{0}' waits for {1}, of which there is only a copy without host code",
    "offload-not-linked" OffloadNotLinked(String) => "Nothing has linked the device code that clang's new offload driver put in {0}",
    "host-link-fails" HostLinkFailed => "The host link fails",

    // --host-link and --slim.
    "unknown-host-linker" UnknownHostLinker(String) => "'{0}' is not known as a compiler driver or a linker",
    "unknown-host-linker" HostLinkUnknown(String) => "Could not learn from '{0}' which files it links",
    "linker-passed-by" PassedBy(String) => "'{0}' has not run the stand-in for its linker, so --host-link had no part in this link",
    "output-removed" OutputRemoved(String) => "'{0}' would not register its device code as it should, and is removed",
    "cannot-run" CannotRun(String) => "Could not run '{0}'",
    "no-common-target" NoCommonTarget => "No target suits all modules of the device link",
    "target-left-out" TargetLeftOut(String, String) => "The device link leaves out {0}: {1}",
    "not-pruned" NotPruned(String, String) => "--gpu takes nothing from {0}, which cannot run on {1}",
    "not-slimmed" NotSlimmed(String, Literal) => "--slim leaves '{0}' whole: {1}",

    // Shared libraries.
    "split-state" SplitState(String, String, Literal, String) => "'{0}' and '{1}' {2} {3}, and are not in one device link",
    "split-state" NotTakenOver(String, String) => "The device link in '{0}' cannot take over from that of '{1}'",
    "split-state" CopyInEachLink(String, String) => "Two device links, in {0}, each have the device variable {1}",
    "merged-state" MergedState(String, String, String) => "'{0}' and '{1}' need one device link, and so now share {2}, of which each had its own",
    "merged-code" MergedCode(String, String, String) => "'{0}' and '{1}' need one device link, which keeps only one of their different builds of {2}",
    "cannot-copy" CannotCopy(String, String) => "Could not copy {0} from '{1}'",
    "two-runtimes" TwoRuntimes(String, String) => "The device link in '{0}' and {1} use different CUDA runtimes",
    "stale-device-link" LibraryReplaced(String, String) => "'{0}' was linked with other device code than '{1}' has now",
    "not-examined" NotLookedInto(String) => "Could not tell what {0} shares with other files",
    "borrowed-state" BorrowsState(String, String) => "The device variable {0} of '{1}' is needed, and only functions can be taken from a program or a shared library",

    // NVLINK_RS_REFERENCE.
    "reference" Compared(String, String) => "Compared with '{0}': {1}",
    "differs-from-reference" ReferenceFails(String, String) => "The reference '{0}' fails on a link that we make: {1}",
    "differs-from-reference" DiffersFromReference(String, String) => "The output differs from that of '{0}': {1}",

    // Outputs and the process.
    "unwritable-output" UnwritableOutput(String) => "Could not open output file '{0}'",
    "unwritable-output" WriteFailed(String, String) => "Could not write output file '{0}': {1}",
    "unwritable-output" OutputIsInput(String) => "Output file '{0}' is also an input",
    "unwritable-output" OutputTwice(String) => "Output file '{0}' is named for two outputs",
    "limit-exceeded" Limit(String) => "{0}",
    "limit-exceeded" OutOfMemory(usize) => "Out of memory: could not allocate {0} bytes",
    "shadow-toolkit" Shadow(String) => "Could not make the shadow toolkit: {0}",
    "stale-shadow" StaleShadow(String) => "{0}",
    "host-script" HostScript(String) => "Could not get the host linker's script: {0}",
    "statistics" Statistics(String) => "{0}",
    "cancelled" Cancelled => "The link was cancelled",
    "internal-error" Internal(String) => "Internal error: {0}",
}
