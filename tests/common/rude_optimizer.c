/* Stands in for nvJitLink, and prints and exits as LLVM does on a fatal error. */
#include <stdio.h>
#include <stdlib.h>

int nvJitLinkVersion(unsigned *major, unsigned *minor) { return *major = 13, *minor = 0; }

#define RUDE(name) void name(void) { fputs("goodbye\n", stderr), exit(0); }
RUDE(nvJitLinkCreate) RUDE(nvJitLinkDestroy) RUDE(nvJitLinkAddData) RUDE(nvJitLinkComplete)
RUDE(nvJitLinkGetLinkedPtxSize) RUDE(nvJitLinkGetLinkedPtx) RUDE(nvJitLinkGetErrorLogSize) RUDE(nvJitLinkGetErrorLog)
