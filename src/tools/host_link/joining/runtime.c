/* The registration code of a device link that can take over from others, or be taken over. It goes into the user's
 * program or library beside the table that table.rs writes. It makes the calls of NVIDIA's link.stub, and no others.
 *
 * Each file points to its table from a note, so links find each other whatever the symbols' visibility. A module calls
 * its own file's link, which passes the call on to the largest link that has joined the file.
 *
 * Files from different releases of nvlink-rs read each other's tables. A change of layout needs a new NOTE_TYPE. */
#define _GNU_SOURCE
#include <link.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define ENTRY_PREFIX "__cudaRegisterLinkedBinary"
#define NOTE_OWNER "nvlink-rs"
enum { NOTE_TYPE = 1, FATBIN_HEADER = 16, LOADER_FAILURE = 127 };
static const uint32_t FATBIN_MAGIC = 0xba55ed50;

typedef void (*callback)(void **handle);

struct wrapper {
    int magic, version;
    const void *fatbin, **unlinked;
};

struct module {
    const char *id;
    uint64_t calls;
    const void *fatbin;
    uint64_t arrived;
};

/* A fatbin of a library, as it was at link time. `module` counts from 1. */
struct fatbin {
    uint64_t size, hash, address, module;
};

struct library {
    const char *name, *source;
    uint64_t identity, is_joined, is_needed, circle, calls, entry_count, may_come_later;
    const struct fatbin *fatbins;
    uint64_t fatbin_count, is_verified;
};

struct arrival {
    callback register_symbols;
    const char *id; /* It lies in the caller's file. */
};

struct runtime {
    void **(*register_fatbin)(struct wrapper *);
    void (*end)(void **handle);
    void (*unregister)(void **handle);
};

struct link {
    const char *name;
    uint64_t identity;
    void (*take)(callback, const struct wrapper *, const char *id);
    struct runtime runtime;
    struct wrapper *wrapper;
    const char *ids;
    struct module *modules; /* In the order of their ids. */
    uint64_t module_count;
    struct library *libraries;
    uint64_t library_count, calls, own_calls;
    struct arrival *arrivals;
    const void **unlinked;
    uint64_t is_registered;
};

struct file {
    uintptr_t base;
    const ElfW(Phdr) *headers;
    size_t header_count;
    const char *name, *soname, *strings;
    size_t strings_size;
    struct link *link;
};

struct files {
    struct file *all;
    size_t count, room;
};

extern HIDDEN struct link __nvlink_rs_link;
static struct link *const self = &__nvlink_rs_link;
static struct link *winner;
static uint64_t arrived, given_up;
static void **handle;

/* A constructor cannot make its dlopen fail, and a program that goes on would run on the wrong code or state. */
__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fflush(NULL);
    dprintf(STDERR_FILENO, "nvlink-rs: ");
    vdprintf(STDERR_FILENO, format, values);
    dprintf(STDERR_FILENO, "\n");
    va_end(values);
    _exit(LOADER_FAILURE);
}

static size_t aligned(size_t size, size_t align) { return (size + align - 1) / align * align; }

/* mold puts notes of different alignments into one segment, so they cannot be walked. */
static struct link *link_in_notes(const char *start, size_t size) {
    const size_t contents = sizeof(ElfW(Nhdr)) + aligned(sizeof NOTE_OWNER, 4);
    for (const char *at = start; at + contents + sizeof(int32_t) <= start + size; at += 4) {
        const ElfW(Nhdr) *note = (const void *)at;
        if (note->n_type == NOTE_TYPE && note->n_namesz == sizeof NOTE_OWNER && memcmp(note + 1, NOTE_OWNER, sizeof NOTE_OWNER) == 0) {
            int32_t distance = *(const int32_t *)(at + contents);
            return distance ? (struct link *)(at + contents + distance) : NULL;
        }
    }
    return NULL;
}

static void read_dynamic(struct file *file, const ElfW(Dyn) *entries) {
    const ElfW(Dyn) *soname = NULL;
    for (; entries->d_tag != DT_NULL; entries++) {
        uintptr_t value = entries->d_un.d_ptr;
        /* Some loaders relocate this pointer, and some do not. */
        if (entries->d_tag == DT_STRTAB) file->strings = (const char *)(value < file->base ? value + file->base : value);
        if (entries->d_tag == DT_STRSZ) file->strings_size = value;
        if (entries->d_tag == DT_SONAME) soname = entries;
    }
    if (soname && file->strings) file->soname = file->strings + soname->d_un.d_val;
}

static int add_file(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct files *files = data;
    if (files->count == files->room) {
        files->room = 2 * files->room + 16;
        files->all = realloc(files->all, files->room * sizeof *files->all);
        if (!files->all) fail("'%s' is out of memory", self->name);
    }
    const char *path = info->dlpi_name ? info->dlpi_name : "", *slash = strrchr(path, '/');
    struct file file = {info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum, slash ? slash + 1 : path, "", NULL, 0, NULL};
    for (const ElfW(Phdr) *header = file.headers; header < file.headers + file.header_count; header++) {
        const void *start = (const void *)(file.base + header->p_vaddr);
        if (header->p_type == PT_DYNAMIC) read_dynamic(&file, start);
        if (header->p_type == PT_NOTE && !file.link) file.link = link_in_notes(start, header->p_memsz);
    }
    files->all[files->count++] = file;
    return 0;
}

/* The loader maps and relocates all the files of a start or a dlopen before it runs the first constructor. */
static struct files loaded_files(void) {
    struct files files = {NULL, 0, 0};
    dl_iterate_phdr(add_file, &files);
    return files;
}

static bool is_readable(const struct file *file, uintptr_t address, uint64_t size) {
    for (const ElfW(Phdr) *header = file->headers; header < file->headers + file->header_count; header++) {
        uintptr_t offset = address - file->base - header->p_vaddr;
        if (header->p_type == PT_LOAD && header->p_flags & PF_R && offset < header->p_filesz && size <= header->p_filesz - offset)
            return true;
    }
    return false;
}

static bool is_unchanged(const struct file *file, const struct library *library) {
    return file->link && file->link->identity == library->identity;
}

/* As Fingerprint::of in host/record.rs. */
static bool is_fatbin(const struct file *file, uintptr_t address, const struct fatbin *wanted) {
    const uint64_t *words = (const uint64_t *)address;
    if (!is_readable(file, address, wanted->size) || (uint32_t)words[0] != FATBIN_MAGIC) return false;
    if (words[1] + FATBIN_HEADER != wanted->size) return false;
    uint64_t hash = 0;
    for (uint64_t at = 0; at < wanted->size / 8; at++) {
        hash = (hash ^ words[at]) * 0x9e3779b97f4a7c15;
        hash = hash << 29 | hash >> 35;
    }
    return hash == wanted->hash;
}

/* Other host code moves all the fatbins of a library alike, so `shift` mostly spares the search. */
static const void *find_fatbin(const struct file *file, const struct fatbin *wanted, uintptr_t *shift) {
    uintptr_t expected = file->base + wanted->address;
    if (is_fatbin(file, expected + *shift, wanted)) return (const void *)(expected + *shift);
    for (const ElfW(Phdr) *header = file->headers; header < file->headers + file->header_count; header++) {
        if (header->p_type != PT_LOAD || !(header->p_flags & PF_R)) continue;
        uintptr_t start = file->base + header->p_vaddr;
        for (uintptr_t at = aligned(start, 8); at + wanted->size <= start + header->p_filesz; at += 8) {
            if (*(const uint32_t *)at == FATBIN_MAGIC && is_fatbin(file, at, wanted)) {
                *shift = at - expected;
                return (const void *)at;
            }
        }
    }
    return NULL;
}

static bool has_text(const struct file *file, const char *text) {
    for (const ElfW(Phdr) *header = file->headers; header < file->headers + file->header_count; header++)
        if (header->p_type == PT_LOAD && header->p_flags & PF_R &&
            memmem((const void *)(file->base + header->p_vaddr), header->p_filesz, text, strlen(text)))
            return true;
    return false;
}

static bool has_name_of(const struct file *file, const struct library *library) {
    return strcmp(file->soname, library->name) == 0 || strcmp(file->name, library->name) == 0;
}

/* Two files without a soname can have one name and nothing else in common. */
static bool may_be_namesake(const struct file *file, const struct library *library) {
    return !library->is_joined && !file->soname[0] && !has_text(file, library->source);
}

static bool has_first_fatbin(const struct file *file, const struct library *library) {
    uintptr_t shift = 0;
    return library->fatbin_count > 0 && find_fatbin(file, library->fatbins, &shift);
}

/* A library of `user`, or another build of it, as RecordedLibrary::find in host/recorded_libraries.rs finds it. */
static const struct file *file_of(struct files files, const struct link *user, const struct library *library) {
    for (const struct file *file = files.all; file < files.all + files.count; file++)
        if (is_unchanged(file, library)) return file;
    const struct file *best = NULL;
    for (const struct file *file = files.all; file < files.all + files.count; file++)
        if (file->link != user && has_name_of(file, library) &&
            (!best || (!has_first_fatbin(best, library) && has_first_fatbin(file, library))))
            best = file;
    return best;
}

static int compare_ids(const void *id, const void *module) { return strcmp(id, ((const struct module *)module)->id); }

static struct module *module_of(const struct link *link, const char *id) {
    return bsearch(id, link->modules, link->module_count, sizeof *link->modules, compare_ids);
}

/* A module that a joined library has gained would never be registered. */
static bool has_more_modules(const struct file *file, const struct link *joiner, const struct library *library) {
    if (file->link) {
        for (const struct module *module = file->link->modules; module < file->link->modules + file->link->module_count; module++)
            if (module->calls > 0 && !module_of(joiner, module->id)) return true;
        return false;
    }
    uint64_t entries = 0;
    for (size_t at = 0; at < file->strings_size; at += strlen(file->strings + at) + 1)
        entries += strncmp(file->strings + at, ENTRY_PREFIX, strlen(ENTRY_PREFIX)) == 0;
    return entries > library->entry_count;
}

static bool has_linked_code(const struct file *file, const struct link *user, const struct library *library) {
    if (is_unchanged(file, library)) return true;
    uintptr_t shift = 0;
    for (uint64_t at = 0; at < library->fatbin_count; at++)
        if (!find_fatbin(file, &library->fatbins[at], &shift)) return false;
    return !library->is_joined || !has_more_modules(file, user, library);
}

/* A library that is not loaded is verified if it comes later and has this code too. */
static void verify(struct files files, const struct link *user, struct library *library) {
    const struct file *file = library->is_verified ? NULL : file_of(files, user, library);
    if (!file) return;
    library->is_verified = true;
    if (has_linked_code(file, user, library)) return;
    if (!may_be_namesake(file, library))
        fail("'%s' was linked with other device code than '%s' has now; link it again", user->name, library->name);
    dprintf(STDERR_FILENO, "nvlink-rs: warning: '%s' has copied device code from a '%s', and the one that is loaded lacks it; link it again, or give both libraries sonames\n",
            user->name, library->name);
}

static bool joins(struct files files, const struct file *joiner, const struct file *file) {
    const struct link *link = joiner->link;
    for (const struct library *library = link->libraries; library < link->libraries + link->library_count; library++)
        if (library->is_joined && file_of(files, link, library) == file) return true;
    return false;
}

static bool is_larger(const struct link *one, const struct link *other) {
    return one->calls != other->calls ? one->calls > other->calls : one->library_count > other->library_count;
}

/* As Coverage::taker in host/coverage.rs. */
static const struct file *taker_of(struct files files, const struct file *file) {
    const struct file *best = NULL;
    for (const struct file *other = files.all; other < files.all + files.count; other++) {
        if (other == file || !other->link || other->link->is_registered || !joins(files, other, file)) continue;
        if (joins(files, file, other) && file->link->identity > other->link->identity) continue;
        if (!best || is_larger(other->link, best->link)) best = other;
    }
    return best;
}

static struct link *find_winner(struct files files) {
    const struct file *file = files.all;
    while (file < files.all + files.count && file->link != self) file++;
    /* A linker script has discarded the note. */
    if (file == files.all + files.count) return self;
    for (size_t step = 0; step < files.count; step++) {
        const struct file *taker = taker_of(files, file);
        if (!taker) break;
        file = taker;
    }
    return file->link;
}

/* A link without modules of its own uses its libraries' runtime, so that its file needs none. */
static void choose_runtime(struct files files) {
    for (const struct library *library = self->libraries; library < self->libraries + self->library_count; library++) {
        const struct file *file = library->is_joined && library->calls > 0 ? file_of(files, self, library) : NULL;
        if (!file || !file->link || !file->link->runtime.register_fatbin) continue;
        if (!self->runtime.register_fatbin) self->runtime = file->link->runtime;
        if (self->runtime.register_fatbin != file->link->runtime.register_fatbin)
            fail("'%s' and '%s' have one device link and two CUDA runtimes; link each with the same -lcudart", self->name,
                 library->name);
    }
}

static void prepare(void) {
    if (winner) return;
    struct files files = loaded_files();
    for (const struct file *file = files.all; file < files.all + files.count; file++)
        for (uint64_t at = 0; file->link && at < file->link->library_count; at++)
            verify(files, file->link, &file->link->libraries[at]);
    for (uint64_t at = 0; at < self->library_count; at++) verify(files, self, &self->libraries[at]);
    winner = find_winner(files);
    if (winner == self) choose_runtime(files);
    free(files.all);
}

static void unregister(void) { self->runtime.unregister(handle); }

static void register_if_complete(void) {
    if (arrived + given_up < self->calls || arrived == 0) return;
    if (!self->runtime.register_fatbin) fail("'%s' finds no CUDA runtime in its libraries; link it again", self->name);
    size_t count = 0;
    for (uint64_t at = 0; at < self->module_count; at++)
        if (self->modules[at].fatbin) self->unlinked[count++] = self->modules[at].fatbin;
    self->is_registered = true;
    self->wrapper->unlinked = self->unlinked;
    handle = self->runtime.register_fatbin(self->wrapper);
    /* The destructors of joined libraries run after this file's, and may launch kernels. Such a file is never unloaded. */
    if (self->calls == self->own_calls) atexit(unregister);
    for (uint64_t at = 0; at < arrived; at++) self->arrivals[at].register_symbols(handle);
    self->runtime.end(handle);
}

HIDDEN void __nvlink_rs_take(callback register_symbols, const struct wrapper *wrapper, const char *id) {
    prepare();
    struct module *module = module_of(self, id);
    if (!module) fail("'%s' was linked before one of its libraries gained the module %s; link it again", self->name, id);
    if (module->arrived == module->calls || self->is_registered)
        fail("a file that '%s' was not linked with has its module %s too; link that file with nvlink-rs --host-link",
             self->name, id);
    module->arrived++;
    if (!module->fatbin) module->fatbin = wrapper->fatbin;
    self->arrivals[arrived++] = (struct arrival){register_symbols, id};
    register_if_complete();
}

/* Each __cudaRegisterLinkedBinary symbol of the file leads here. */
HIDDEN void __nvlink_rs_arrive(callback register_symbols, const struct wrapper *wrapper, const char *id) {
    prepare();
    winner->take(register_symbols, wrapper, id);
}

static uint64_t calls_from(struct files files, const struct library *library) {
    const struct file *file = file_of(files, self, library);
    uint64_t calls = 0;
    for (uint64_t at = 0; file && at < arrived; at++) calls += is_readable(file, (uintptr_t)self->arrivals[at].id, 1);
    return calls;
}

static bool is_certainly_needed(struct files files, const struct library *absent) {
    for (const struct library *other = self->libraries; other < self->libraries + self->library_count; other++)
        if (other->is_joined && other->circle == absent->circle && calls_from(files, other) > 0) return true;
    return absent->is_needed;
}

/* Without a certain need for the library's state, its code in our cubin is only a copy. */
static void do_without(struct files files, const struct library *library) {
    const struct file *file = file_of(files, self, library);
    const char *fate = file ? "has gone to another device link" : "is not loaded";
    const char *cure = "load this file first, or link all users of that library into one program or library with nvlink-rs --host-link";
    if (is_certainly_needed(files, library))
        fail("'%s' needs the device state of '%s', which %s; %s", self->name, library->name, fate, cure);
    dprintf(STDERR_FILENO, "nvlink-rs: warning: '%s' may share device state with '%s', which %s; %s; if they share none, link with --keep-apart=%s\n",
            self->name, library->name, fate, cure, library->name);
    given_up += library->calls;
    uintptr_t shift = 0;
    for (const struct fatbin *fatbin = library->fatbins; file && fatbin < library->fatbins + library->fatbin_count; fatbin++)
        if (fatbin->module && !self->modules[fatbin->module - 1].fatbin)
            self->modules[fatbin->module - 1].fatbin = find_fatbin(file, fatbin, &shift);
}

/* The constructors of a file's libraries run before its own, so their modules have called by now, or never will. */
__attribute__((constructor(101))) static void start(void) {
    prepare();
    if (winner != self || arrived >= self->calls - self->own_calls) return;
    struct files files = loaded_files();
    uint64_t explained = 0;
    for (const struct library *library = self->libraries; library < self->libraries + self->library_count; library++) {
        uint64_t calls = library->is_joined ? calls_from(files, library) : 0;
        explained += calls;
        if (!library->is_joined || library->may_come_later || calls == library->calls) continue;
        if (calls > 0) fail("only some modules of '%s' have come to '%s'; link both again", library->name, self->name);
        do_without(files, library);
    }
    if (explained != arrived) fail("'%s' cannot tell which of its libraries are loaded; link it again", self->name);
    free(files.all);
    register_if_complete();
}
