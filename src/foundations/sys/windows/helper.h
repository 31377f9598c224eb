/* The part of compile/helper/helper.c that is Windows's. Usage: helper LIBRARY. Requests come on standard input, and
 * answers go to standard output. The caller's job object ends it with the caller, even in mid-job. */
#define WIN32_LEAN_AND_MEAN
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

enum { LONGEST_PATH = 32768, LARGEST_TRANSFER = 1 << 20 };
/* LLVM recurses deeply. */
static const size_t STACK_SIZE = 256 << 20;

static const wchar_t *library_name;
static HMODULE library;
static HANDLE requests, answers;

static void *serve(void *unused);

static DWORD at_most_one_transfer(size_t length) { return length < LARGEST_TRANSFER ? (DWORD)length : LARGEST_TRANSFER; }

/* Each gives the count of bytes, or at most 0 if the caller is gone. */
static long send_some(const char *bytes, size_t length) {
    DWORD count;
    return WriteFile(answers, bytes, at_most_one_transfer(length), &count, NULL) ? (long)count : 0;
}

static long receive_some(char *bytes, size_t length) {
    DWORD count;
    return ReadFile(requests, bytes, at_most_one_transfer(length), &count, NULL) ? (long)count : 0;
}

/* It is good until the next call. */
static const char *as_utf8(const wchar_t *text) {
    static char converted[3 * LONGEST_PATH];
    return WideCharToMultiByte(CP_UTF8, 0, text, -1, converted, sizeof converted, NULL, NULL) ? converted : "";
}

static void fail(const char *action) {
    DWORD error = GetLastError();
    fprintf(stderr, "%s: could not %s (Windows error %lu)\n", as_utf8(library_name), action, error);
    fflush(stderr);
    _exit(1);
}

/* These two end the process if they fail. */
static void load_library(void) {
    /* This takes the working directory out of the search for a bare name. */
    SetDllDirectoryW(L"");
    library = LoadLibraryExW(library_name, NULL, wcschr(library_name, L'\\') ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
    if (!library) fail("load it");
}

static void *function(const char *name) {
    FARPROC found = GetProcAddress(library, name);
    if (!found) fail("find a function of nvJitLink in it");
    return (void *)found;
}

static const char *library_path(void) {
    static wchar_t path[LONGEST_PATH];
    return as_utf8(GetModuleFileNameW(library, path, LONGEST_PATH) ? path : library_name);
}

static DWORD WINAPI serve_on_thread(void *unused) {
    serve(unused);
    return 0;
}

int wmain(int count, wchar_t **arguments) {
    if (count != 2) return 2;
    library_name = arguments[1];
    SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
    HANDLE self = GetCurrentProcess();
    requests = GetStdHandle(STD_INPUT_HANDLE);
    if (!DuplicateHandle(self, GetStdHandle(STD_OUTPUT_HANDLE), self, &answers, 0, FALSE, DUPLICATE_SAME_ACCESS)) return 2;
    /* What the library prints must not get among the answers. */
    if (_dup2(2, 1) || !SetStdHandle(STD_OUTPUT_HANDLE, GetStdHandle(STD_ERROR_HANDLE))) return 2;
    HANDLE thread = CreateThread(NULL, STACK_SIZE, serve_on_thread, NULL, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!thread) serve(NULL);
    WaitForSingleObject(thread, INFINITE);
    return 0;
}
