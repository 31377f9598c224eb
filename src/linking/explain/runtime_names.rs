//! Tells the functions of the host's C and C++ libraries, which offloaded code calls by mistake.

const MATH: &str = "sin cos tan asin acos atan atan2 sinh cosh tanh exp exp2 expm1 log log2 log10 log1p pow sqrt cbrt \
    hypot fmod erf erfc tgamma lgamma floor ceil round trunc fabs fmin fmax fma";
const LIBRARY: &str = "abort exit atoi atof calloc realloc memcmp memchr memcpy memmove memset strlen strcmp strncmp \
    strcpy strncpy strcat strchr strstr strtol strtod qsort rand srand time clock getenv puts putchar fputs fputc \
    printf fprintf sprintf snprintf sscanf fopen fclose fread fwrite fflush stdout stderr __assert_fail \
    __errno_location __stack_chk_fail";
const CXX_STARTS: [&str; 7] = ["_ZSt", "_ZNSt", "_ZNKSt", "_Znw", "_Zdl", "__cxa_", "_Unwind_"];

/// What to do about a call to `name`, if that belongs to the host's libraries.
pub fn advice(name: &str) -> Option<String> {
    let is_math = |known: &str| name.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest == "f");
    let cure = if MATH.split(' ').any(is_math) {
        "include <math.h> so that the compiler takes libdevice's, \
         or link a device math library (-foffload=-lm, -Xoffload-linker -lm)"
    } else if LIBRARY.split(' ').any(|known| known == name) {
        "call it on the host, or define a device version of it"
    } else if CXX_STARTS.iter().any(|start| name.starts_with(start)) {
        "use cuda::std in device code, and no exceptions or streams"
    } else {
        return None;
    };
    Some(format!("it belongs to the host's C library or C++ library, which device code cannot call; {cure}"))
}
