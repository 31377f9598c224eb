//! The ELF constants that cubins use, NVIDIA's own among them.

/// ELF's own, as plain numbers, since NVIDIA's lie among them.
macro_rules! standard {
    ($type:ty: $($name:ident)*) => { $(pub const $name: $type = object::elf::$name.0 as $type;)* };
}

standard!(u16: ET_REL ET_EXEC ET_DYN SHN_COMMON SHN_XINDEX);
standard!(u32: SHT_NULL SHT_PROGBITS SHT_SYMTAB SHT_STRTAB SHT_RELA SHT_NOTE SHT_NOBITS);
standard!(u32: SHT_REL SHT_SYMTAB_SHNDX SHF_WRITE SHF_ALLOC SHF_EXECINSTR SHF_INFO_LINK);
standard!(u8: STB_LOCAL STB_GLOBAL STB_WEAK STT_NOTYPE STT_OBJECT STT_FUNC);
standard!(u8: STT_SECTION);

pub const MAGIC: [u8; 4] = object::elf::ELFMAG;
pub const EM_CUDA: u16 = 190;
/// From `ptxas -ewp`: a whole program, but for its calls into libcudadevrt.
pub const ET_EXTENSIBLE: u16 = 0xff00;
/// `EI_OSABI` and `EI_ABIVERSION` of the cubins that have notes, and of those that have none.
pub const OS_ABI: u8 = 0x41;
pub const ABI_VERSION: u8 = 8;
pub const BARE_OS_ABI: u8 = 0x33;
pub const BARE_ABI_VERSION: u8 = 7;

/// In `e_flags`: the code is for one GPU only. CUDA 13 says so in `.nv.compat` instead.
pub const EF_SPECIFIC: u32 = 8;
pub const EF_BARE_SPECIFIC: u32 = 0x800;
/// In the `e_flags` of a cubin without notes: addresses have 64 bits; textures are unified with their samplers.
pub const EF_BARE_64_BITS: u32 = 0x400;
pub const EF_BARE_UNIFIED_TEXTURES: u32 = 0x100;
/// In the `e_flags` of a cubin with notes: it has one plane, or two.
pub const EF_MACHINE_CODE: u32 = 4;
pub const EF_MERCURY: u32 = 2;

pub const SHT_INFO: u32 = 0x7000_0000;
pub const SHT_CALLGRAPH: u32 = 0x7000_0001;
pub const SHT_PROTOTYPE: u32 = 0x7000_0002;
pub const SHT_RESOLVED_RELA: u32 = 0x7000_0003;
pub const SHT_METADATA: u32 = 0x7000_0004;
pub const SHT_GLOBAL: u32 = 0x7000_0007;
pub const SHT_GLOBAL_INIT: u32 = 0x7000_0008;
pub const SHT_LOCAL: u32 = 0x7000_0009;
pub const SHT_SHARED: u32 = 0x7000_000a;
pub const SHT_REL_ACTION: u32 = 0x7000_000b;
pub const SHT_UNIFIED_FUNCTIONS: u32 = 0x7000_0011;
pub const SHT_UNIFIED_VARIABLES: u32 = 0x7000_0014;
pub const SHT_RESERVED_SHARED: u32 = 0x7000_0015;
pub const SHT_CAPSULE: u32 = 0x7000_0016;
/// Constant bank `n` has type `SHT_BANK0 + n`.
pub const SHT_BANK0: u32 = 0x7000_0064;
pub const SHT_BANK2: u32 = SHT_BANK0 + 2;
pub const SHT_BANK3: u32 = SHT_BANK0 + 3;
pub const SHT_BANK4: u32 = SHT_BANK0 + 4;
pub const SHT_MERCURY_SLOTS: u32 = 0x7000_0079;
pub const SHT_MERCURY_USER_BANK: u32 = 0x7000_007c;
pub const SHT_MERCURY_ADDRESS_BANK: u32 = 0x7000_007d;
pub const SHT_MERCURY_RELA: u32 = 0x7000_0082;
pub const SHT_MERCURY_INFO: u32 = 0x7000_0083;
pub const SHT_MERCURY_LITERALS: u32 = 0x7000_0084;
pub const SHT_MERCURY_SYMTAB: u32 = 0x7000_0085;
pub const SHT_COMPAT: u32 = 0x7000_0086;
pub const SHT_HOST: u32 = 0x7000_0087;
pub const SHT_MERCURY_RESOLVED_RELA: u32 = 0x7000_0088;
pub const SHT_MERCURY_CALLGRAPH: u32 = 0x7000_008a;
pub const SHT_MERCURY_PROTOTYPE: u32 = 0x7000_008b;

/// A cubin without notes keeps a function's barrier count in these bits of its code section's flags.
pub const SHF_BARRIERS: u32 = 0x7f << 20;
pub const SHF_CUDA_NOTE: u32 = 0x100_0000;
pub const SHF_TOOL_NOTE: u32 = 0x200_0000;
pub const SHF_MERCURY: u32 = 0x1000_0000;

/// The `sh_info` of a function's code has its symbol in this many low bits, and its count of registers above them.
pub const FUNCTION_SYMBOL_BITS: u32 = 24;

/// The numbers that open the lists of a call graph. Their entries are a caller and its callee; a function whose address
/// is taken and its signature; a caller and the signature that it calls; and a function and one whose address it uses.
pub const LIST_OF_DIRECT_CALLS: i32 = -1;
pub const LIST_OF_ADDRESSES_TAKEN: i32 = -2;
pub const LIST_OF_INDIRECT_CALLS: i32 = -3;
pub const LIST_OF_ADDRESS_USES: i32 = -4;

pub const SHN_LORESERVE: u32 = object::elf::SHN_LORESERVE as u32;

pub const STT_TEXTURE: u8 = 10;
pub const STT_SAMPLER: u8 = 11;
pub const STT_SURFACE: u8 = 12;
/// A variable whose memory space is in `st_other`.
pub const STT_CUDA_OBJECT: u8 = 13;
pub const STO_VISIBILITY: u8 = 3;
pub const STO_INTERNAL: u8 = 1;
pub const STO_MANAGED: u8 = 4;
pub const STO_KERNEL: u8 = 0x10;
pub const STO_SHARED: u8 = 0x40;
pub const STO_SPACE: u8 = 0xe0;

pub const SYMBOL_SIZE: usize = 24;
pub const MERCURY_PREFIX: &str = ".nv.merc";
