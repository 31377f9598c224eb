/* Preloaded into a linker, this leads it to other files than its command names. overlay/mod.rs has the two uses. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

typedef char Path[PATH_MAX];

/* The copy of a file that is to be read in its place, or the file itself. */
static const char *copy_of(int base, const char *path, Path copy) {
    const char *copies = getenv("NVLINK_RS_OVERLAY_COPIES");
    struct stat found;
    if (!copies || fstatat(base, path, &found, 0)) return path;
    snprintf(copy, PATH_MAX, "%s/%lu-%lu", copies, (unsigned long)found.st_dev, (unsigned long)found.st_ino);
    return access(copy, F_OK) ? path : copy;
}

static unsigned long hashed(unsigned long hash, const char *text) {
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

/* Where a change to a file goes instead. That is the file itself if it lies in the scratch directory or is a device. */
static const char *diverted(int base, const char *path, Path place) {
    const char *scratch = getenv("NVLINK_RS_OVERLAY_SCRATCH");
    if (!scratch) return path;
    struct stat found;
    if (!fstatat(base, path, &found, 0) && S_ISCHR(found.st_mode)) return path;
    Path directory = "";
    if (path[0] != '/') {
        char link[32] = "/proc/self/cwd";
        if (base != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", base);
        if (readlink(link, directory, PATH_MAX - 2) > 0) strcat(directory, "/");
    }
    const char *start = path[0] == '/' ? path : directory;
    size_t length = strlen(scratch);
    if (!strncmp(start, scratch, length) && start[length] == '/' && !strstr(path, "../")) return path;
    const char *rest = path;
    while (!strncmp(rest, "./", 2)) rest += 2;
    snprintf(place, PATH_MAX, "%s/written-%lx", scratch, hashed(hashed(0xcbf29ce484222325, directory), rest));
    return place;
}

static const char *for_reading(int base, const char *path, Path place) {
    int error = errno;
    const char *found = diverted(base, path, place);
    if (found == path || access(found, F_OK)) found = copy_of(base, path, place);
    errno = error;
    return found;
}

/* A file in a directory that does not exist is not diverted, so the linker fails as it really would. */
static const char *for_writing(int base, const char *path, Path place) {
    int error = errno;
    const char *found = diverted(base, path, place), *slash = strrchr(path, '/');
    if (found != path && slash && slash != path) {
        Path parent, made;
        snprintf(parent, PATH_MAX, "%.*s", (int)(slash - path), path);
        if (faccessat(base, parent, F_OK, 0) && access(diverted(base, parent, made), F_OK)) found = path;
    }
    errno = error;
    return found;
}

static int open_file(int base, const char *path, int flags, mode_t mode) {
    Path place;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & (O_CREAT | O_TRUNC);
    return NEXT(openat64)(base, (writes ? for_writing : for_reading)(base, path, place), flags, mode);
}

#define OPEN(name, base, ...) \
    int name(__VA_ARGS__, int flags, ...) { \
        va_list rest; \
        va_start(rest, flags); \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest); \
        return open_file(base, path, flags, mode); \
    }

OPEN(open, AT_FDCWD, const char *path)
OPEN(open64, AT_FDCWD, const char *path)
OPEN(openat, base, int base, const char *path)
OPEN(openat64, base, int base, const char *path)

int __open_2(const char *path, int flags) { return open_file(AT_FDCWD, path, flags, 0); }
int __open64_2(const char *path, int flags) { return open_file(AT_FDCWD, path, flags, 0); }
int creat(const char *path, mode_t mode) { return open_file(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode); }
int creat64(const char *path, mode_t mode) { return creat(path, mode); }

FILE *fopen64(const char *path, const char *mode) {
    Path place;
    bool writes = mode[0] != 'r' || strchr(mode, '+');
    return NEXT(fopen64)((writes ? for_writing : for_reading)(AT_FDCWD, path, place), mode);
}

FILE *fopen(const char *path, const char *mode) { return fopen64(path, mode); }

int mkstemp(char *pattern) {
    Path place;
    if (for_writing(AT_FDCWD, pattern, place) == pattern) return NEXT(mkstemp)(pattern);
    static unsigned count;
    size_t length = strlen(pattern);
    if (length < 6) return NEXT(mkstemp)(pattern);
    snprintf(pattern + length - 6, 7, "%04x%02x", (unsigned)getpid() & 0xffff, count++ & 0xff);
    return open_file(AT_FDCWD, pattern, O_RDWR | O_CREAT | O_EXCL, 0600);
}

int mkstemp64(char *pattern) { return mkstemp(pattern); }

/* A file that is only kept from being removed counts as removed. */
static int removal(int status, int base, const char *path) {
    return status && errno == ENOENT ? faccessat(base, path, F_OK, 0) : status;
}

int unlinkat(int base, const char *path, int flags) {
    Path place;
    return removal(NEXT(unlinkat)(base, diverted(base, path, place), flags), base, path);
}

int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }

int remove(const char *path) {
    Path place;
    return removal(NEXT(remove)(diverted(AT_FDCWD, path, place)), AT_FDCWD, path);
}

int rename(const char *from, const char *to) {
    Path old_place, new_place;
    return NEXT(rename)(diverted(AT_FDCWD, from, old_place), for_writing(AT_FDCWD, to, new_place));
}

int mkdir(const char *path, mode_t mode) {
    Path place;
    return NEXT(mkdir)(access(path, F_OK) ? for_writing(AT_FDCWD, path, place) : path, mode);
}

int chmod(const char *path, mode_t mode) {
    Path place;
    return NEXT(chmod)(diverted(AT_FDCWD, path, place), mode);
}
