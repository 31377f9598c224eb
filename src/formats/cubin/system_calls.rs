//! The functions that the driver supplies, and that a link therefore leaves undefined.

/// Beside those whose names start with `__cuda_syscall`.
#[rustfmt::skip]
const SYSTEM_CALLS: &[&str] = &[
    "vprintf", "vfprintf", "malloc", "free", "__assertfail", "__profile",
    "cnpCtxSynchronize", "cnpDeviceGetAttribute", "cnpDeviceGetName", "cnpDeviceGetTotalMem", "cnpEventCreate",
    "cnpEventDestroy", "cnpEventRecord", "cnpFuncGetAttribute", "cnpGetCacheConfig", "cnpGetDevice",
    "cnpGetDeviceCount", "cnpGetLastError", "cnpGetLimit", "cnpGetParameterBuffer", "cnpGetParameterBufferV2",
    "cnpGetSharedMemConfig", "cnpLaunchDevice", "cnpLaunchDeviceV2", "cnpSetLastError", "cnpStreamCreate",
    "cnpStreamDestroy", "cnpStreamWaitEvent",
    "cudaGraphLaunch", "cudaGraphSetConditional", "cudaGraphKernelNodeSetEnabled", "cudaGraphKernelNodeSetGridDim",
    "cudaGraphKernelNodeSetParam", "cudaGraphKernelNodeUpdatesApply",
];

pub fn is_system_call(name: &[u8]) -> bool {
    name.starts_with(b"__cuda_syscall") || SYSTEM_CALLS.iter().any(|call| call.as_bytes() == name)
}
