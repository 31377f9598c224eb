//! The attributes of `.nv.info`, one row each, under the names that cuobjdump gives them. One without a row is
//! refused, since nothing says that copying it is right.

use super::Form::{self, Byte, Flag, Half, Sized};
use crate::foundations::invariant::Invariant;
use crate::foundations::target::Release;
use Agreement::{Excludes, SameRelease};
use Merge::{Deepest, Max, Move, Or, Sum, Union};

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub refers: Refers,
    /// `None` if no general rule passes it to kernels. Registers, stack sizes and `EXTERNS` have code of their own.
    pub inheritance: Option<Inheritance>,
    pub agreement: Agreement,
}

/// Which of its words are indices of symbols.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refers {
    Nothing,
    FirstWord,
    EveryWord,
}

/// How a kernel gets an attribute from the functions that it reaches.
#[derive(Debug, Clone, Copy)]
pub struct Inheritance {
    pub merge: Merge,
    /// The form in which the kernel's is written.
    pub form: Form,
    /// Earlier releases leave it with its function.
    pub since: Release,
    /// nvlink finds it only when it compiles Mercury code again, so only that machine code gets it, and only
    /// through direct calls.
    pub needs_recompiling: bool,
}

/// How the values of a kernel and of the functions that it reaches combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    Max,
    Or,
    /// The largest sum along a chain of calls.
    Deepest,
    /// The sum over the functions, each counted once.
    Sum,
    /// The distinct words of all the lists.
    Union,
    /// As `Union`, and the functions lose theirs.
    Move,
}

/// What must hold for the link to succeed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Agreement {
    None,
    /// No kernel reaches both this attribute and the one with that code.
    Excludes(u8),
    /// All modules that have it come from one release.
    SameRelease,
}

const ALWAYS: u16 = 0;

/// The row of an attribute that describes its own function or module, by values that no link changes.
const fn own() -> Row {
    Row { name: "", refers: Refers::Nothing, inheritance: None, agreement: Agreement::None }
}

/// The row of an attribute whose first word is a symbol.
const fn about_symbol() -> Row {
    Row { refers: Refers::FirstWord, ..own() }
}

/// The row of an attribute that is a list of symbols.
const fn symbols() -> Row {
    Row { refers: Refers::EveryWord, ..own() }
}

/// The row of an attribute that kernels inherit from the release `since` on: 130 is CUDA 13.0.
const fn inherited(merge: Merge, form: Form, since: u16) -> Row {
    Row { inheritance: Some(Inheritance { merge, form, since: Release(since), needs_recompiling: false }), ..own() }
}

/// As [`inherited`], for an attribute that nvlink finds only when it compiles Mercury code again.
const fn recomputed(merge: Merge, form: Form, since: u16) -> Row {
    Row { inheritance: Some(Inheritance { merge, form, since: Release(since), needs_recompiling: true }), ..own() }
}

impl Row {
    const fn needs(self, agreement: Agreement) -> Row {
        Row { agreement, ..self }
    }
}

macro_rules! attributes {
    ($($code:literal $name:ident $row:expr,)*) => {
        $(#[allow(dead_code)] pub const $name: u8 = $code;)*

        static ROWS: [Option<Row>; 256] = {
            let mut rows = [None; 256];
            $(rows[$code] = Some(Row { name: stringify!($name), ..$row });)*
            rows
        };
    };
}

attributes! {
    0x01 PAD own(),
    0x02 IMAGE_SLOT about_symbol(),
    0x03 JUMPTABLE_RELOCS own(),
    0x04 CTAIDZ_USED inherited(Or, Flag, ALWAYS),
    0x05 MAX_THREADS own(),
    0x06 IMAGE_OFFSET about_symbol(),
    0x07 IMAGE_SIZE about_symbol(),
    0x08 TEXTURE_NORMALIZED about_symbol(),
    0x09 SAMPLER_INIT about_symbol(),
    0x0a PARAM_CBANK about_symbol(),
    0x0b SMEM_PARAM_OFFSETS own(),
    0x0c CBANK_PARAM_OFFSETS own(),
    0x0e TEXID_SAMPID_MAP own(),
    0x0f EXTERNS symbols(),
    0x10 REQNTID own(),
    0x11 FRAME_SIZE about_symbol(),
    0x12 MIN_STACK_SIZE about_symbol(),
    0x13 SAMPLER_FORCE_UNNORMALIZED about_symbol(),
    0x14 BINDLESS_IMAGE_OFFSETS about_symbol(),
    0x15 BINDLESS_TEXTURE_BANK own(),
    0x16 BINDLESS_SURFACE_BANK own(),
    0x17 KPARAM_INFO about_symbol(),
    0x18 SMEM_PARAM_SIZE own(),
    0x19 CBANK_PARAM_SIZE own(),
    0x1a QUERY_NUMATTRIB own(),
    0x1b MAXREG_COUNT own(),
    0x1c EXIT_INSTR_OFFSETS own(),
    0x1d S2RCTAID_INSTR_OFFSETS own(),
    0x1e CRS_STACK_SIZE inherited(Deepest, Sized, ALWAYS),
    0x1f NEED_CNP_WRAPPER own(),
    0x20 NEED_CNP_PATCH own(),
    0x21 EXPLICIT_CACHING own(),
    0x22 ISTYPEP_USED own(),
    0x23 MAX_STACK_SIZE about_symbol(),
    0x24 SUQ_USED own(),
    0x25 LD_CACHEMOD_INSTR_OFFSETS own(),
    0x26 LOAD_CACHE_REQUEST about_symbol(),
    0x27 ATOM_SYS_INSTR_OFFSETS own(),
    0x28 COOP_GROUP_INSTR_OFFSETS own(),
    0x29 COOP_GROUP_MASK_REGIDS own(),
    0x2a SW1850030_WAR own(),
    0x2b WMMA_USED own(),
    0x2c HAS_PRE_V10_OBJECT own(),
    0x2d ATOMF16_EMUL_INSTR_OFFSETS own(),
    0x2e ATOM16_EMUL_INSTR_REG_MAP own(),
    0x2f REGCOUNT about_symbol(),
    0x30 SW2393858_WAR own(),
    0x31 INT_WARP_WIDE_INSTR_OFFSETS own(),
    0x32 SHARED_SCRATCH own(),
    0x33 STATISTICS own(),
    0x34 INDIRECT_BRANCH_TARGETS own(),
    0x35 SW2861232_WAR own(),
    0x36 SW_WAR own(),
    0x37 CUDA_API_VERSION own(),
    0x38 NUM_MBARRIERS inherited(Sum, Half, ALWAYS),
    0x39 MBARRIER_INSTR_OFFSETS own(),
    0x3a COROUTINE_RESUME_ID_OFFSETS own(),
    0x3b SAM_REGION_STACK_SIZE about_symbol(),
    0x3c PER_REG_TARGET_PERF_STATS own(),
    0x3d CTA_PER_CLUSTER own(),
    0x3e EXPLICIT_CLUSTER own(),
    0x3f MAX_CLUSTER_RANK own(),
    0x40 INSTR_REG_MAP own(),
    0x41 RESERVED_SMEM_USED inherited(Or, Flag, ALWAYS),
    0x42 RESERVED_SMEM_0_SIZE own(),
    0x43 UCODE_SECTION_DATA own(),
    0x44 UNUSED_LOAD_BYTE_OFFSET own(),
    0x45 KPARAM_INFO_V2 about_symbol(),
    0x46 SYSCALL_OFFSETS own(),
    0x47 SW_WAR_MEMBAR_SYS_INSTR_OFFSETS own(),
    0x48 GRAPHICS_GLOBAL_CBANK own(),
    0x49 SHADER_TYPE own(),
    0x4a VRC_CTA_INIT_COUNT inherited(Max, Byte, ALWAYS),
    0x4b TOOLS_PATCH_FUNC own(),
    0x4c NUM_BARRIERS inherited(Max, Byte, ALWAYS),
    0x4d TEXMODE_INDEPENDENT own(),
    0x4e PERF_STATISTICS own(),
    0x4f AT_ENTRY_FRAGMENTS inherited(Move, Sized, ALWAYS),
    0x50 SPARSE_MMA_MASK inherited(Or, Half, ALWAYS),
    0x51 TCGEN05_1CTA_USED inherited(Or, Flag, 130).needs(Excludes(TCGEN05_2CTA_USED)),
    0x52 TCGEN05_2CTA_USED inherited(Or, Flag, 130),
    0x53 GEN_ERRBAR_AT_EXIT own(),
    0x54 REG_RECONFIG inherited(Or, Flag, 126),
    0x55 ANNOTATIONS own(),
    0x57 STACK_CANARY_TRAP_OFFSETS own(),
    0x58 STUB_FUNCTION_KIND own(),
    0x59 LOCAL_CTA_ASYNC_STORE_OFFSETS own(),
    0x5a MERCURY_FINALIZER_OPTIONS own(),
    0x5b BLOCKS_ARE_CLUSTERS own(),
    0x5c SANITIZE own().needs(SameRelease),
    0x5d SYSCALLS_FALLBACK own(),
    0x5e CUDA_REQ own(),
    0x5f MERCURY_ISA_VERSION own(),
    0x61 RTCORE_ENTRY own(),
    0x62 CLUSTER_LAUNCH_CONTROL_USED inherited(Or, Flag, 132),
    0x65 IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS own(),
    0x66 LANGUAGE inherited(Union, Sized, 132),
    0x68 GRID_ATTRIBUTES inherited(Or, Half, 133),
    0x69 STACK_OFFSET own(),
    0x6a RT_LIVESTATE_SASS_MAP own(),
    0x6b NVSAL_SW_WAR own(),
    0x6c INSTR_OFFSETS own(),
    0x6d PREEXIT_USED recomputed(Or, Byte, 134),
}

pub fn row(code: u8) -> Option<&'static Row> {
    ROWS[usize::from(code)].as_ref()
}

/// The row of an attribute that the parser has accepted.
pub fn known_row(code: u8) -> &'static Row {
    row(code).or_broken("a parsed attribute has a row")
}
