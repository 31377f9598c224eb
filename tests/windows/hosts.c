/* The library's promises to a Windows host. It runs as the programs of capi-tests do, and beside those files
 * slow-ptxas.exe, the toolkit `rude`, and the empty directory `temporary`, which TMP names. */
#include "../../capi-tests/check.h"
#include <windows.h>

#include <tlhelp32.h>

static nvl_result *result;

#define LINK(params, ...) link_with(params, (const char *[]){"nvlink", "-arch=sm_90", __VA_ARGS__, NULL})
#define LTO "-dlto", "-nvvmpath=.", "main.lto.o", "scale.lto.o", "-o", "lto.cubin"

static nvl_status link_with(const nvl_link_params *params, const char **argv) {
    int argc = 0;
    while (argv[argc]) argc++;
    nvl_parser *parser = link_parser(argc, argv);
    nvl_result_destroy(result);
    nvl_status status = nvl_link(parser, params, &result);
    nvl_parser_destroy(parser);
    return status;
}

/* One of its running children, or 0. A console's host is the system's and not the library's. */
static DWORD child_of(DWORD parent) {
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
    PROCESSENTRY32 entry = {.dwSize = sizeof entry};
    DWORD child = 0;
    for (BOOL is_there = Process32First(snapshot, &entry); is_there; is_there = Process32Next(snapshot, &entry))
        if (entry.th32ParentProcessID == parent && !same(entry.szExeFile, "conhost.exe")) child = entry.th32ProcessID;
    CloseHandle(snapshot);
    return child;
}

static DWORD own_child(void) { return child_of(GetCurrentProcessId()); }

static bool nothing_is_left(void) { return !own_child() && count_entries("temporary") == 0; }

static void helpers(void) {
    CHECK(LINK(NULL, LTO) == NVL_OK && nothing_is_left());
    nvl_link_params params = in_memory();
    nvl_helpers *handle = nvl_helpers_create();
    params.helpers = handle;
    CHECK(LINK(&params, LTO) == NVL_OK);
    DWORD first = own_child();
    CHECK(first && LINK(&params, LTO) == NVL_OK && own_child() == first);
    HANDLE helper = OpenProcess(PROCESS_TERMINATE | SYNCHRONIZE, FALSE, first);
    CHECK(TerminateProcess(helper, 1) && WaitForSingleObject(helper, INFINITE) == WAIT_OBJECT_0);
    CHECK(LINK(&params, LTO) == NVL_OK && cubin_has(result, ".text._Z5applyPi") && own_child() && own_child() != first);
    CloseHandle(helper);
    nvl_helpers_destroy(handle);
    CHECK(nothing_is_left());
}

static void optimizer_that_exits(void) {
    CHECK(LINK(NULL, LTO, "--cuda-home=rude") == NVL_ERROR_LINK && strstr(nvl_result_stderr(result), "goodbye"));
    CHECK(nothing_is_left());
}

static void wait_for_ptxas(void) {
    for (int tries = 0; !DeleteFileA("started"); tries++) CHECK(tries < 6000), Sleep(10);
}

static DWORD WINAPI cancel_when_started(void *cancel) {
    wait_for_ptxas();
    nvl_cancel_request(cancel);
    return 0;
}

static nvl_status link_slowly(nvl_cancel *cancel) {
    nvl_input input = {sizeof input, "k", PTX("k"), strlen(PTX("k"))};
    nvl_link_params params = in_memory();
    params.inputs = &input;
    params.input_count = 1;
    params.cancel = cancel;
    return LINK(&params, "--ptxas=.\\slow-ptxas.exe");
}

static void cancellation(void) {
    nvl_cancel *cancel = nvl_cancel_create();
    HANDLE thread = CreateThread(NULL, 0, cancel_when_started, cancel, 0, NULL);
    CHECK(link_slowly(cancel) == NVL_ERROR_CANCELLED && nothing_is_left());
    WaitForSingleObject(thread, INFINITE);
    nvl_cancel_destroy(cancel);
}

static void names(void) {
    CHECK(CopyFileW(L"scale.o", L"\x65e5 \x00e9.obj", FALSE));
    CHECK(LINK(NULL, "main.o", "\xe6\x97\xa5 \xc3\xa9.obj", "-o", "\xe6\x97\xa5.cubin") == NVL_OK && DeleteFileW(L"\x65e5.cubin"));
    const char *argv[] = {"nvlink", "-o", "\xe9.cubin"};
    nvl_parser *parser = nvl_parser_create(false);
    CHECK(nvl_register_link_options(parser) == NVL_OK && nvl_parse_argv(parser, COUNT(argv), argv) == NVL_ERROR_PARSE);
    nvl_parser_destroy(parser);
}

static DWORD WINAPI link_and_fail(void *unused) {
    CHECK(LINK(unused, "-o", "c.cubin", "main.o", PADDING, "scale.o") == NVL_OK);
    CHECK(LINK(unused, "-o", "c.cubin", "main.o", PADDING) == NVL_ERROR_LINK);
    return 0;
}

static void on_small_stack(LPTHREAD_START_ROUTINE work, void *argument) {
    HANDLE thread = CreateThread(NULL, 128 << 10, work, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    CHECK(WaitForSingleObject(thread, INFINITE) == WAIT_OBJECT_0 && CloseHandle(thread));
}

/* A new handle gets the lowest free number, so that rises with each one that is leaked. */
static uintptr_t free_handle(void) {
    HANDLE events[64];
    uintptr_t highest = 0;
    for (int at = 0; at < COUNT(events); at++) events[at] = CreateEventA(NULL, 0, 0, NULL);
    for (int at = 0; at < COUNT(events); at++) {
        if ((uintptr_t)events[at] > highest) highest = (uintptr_t)events[at];
        CloseHandle(events[at]);
    }
    return highest / 4;
}

static void long_lived(void) {
    on_small_stack(link_and_fail, NULL);
    uintptr_t before = free_handle();
    for (int round = 0; round < 100; round++) link_and_fail(NULL);
    CHECK(free_handle() < before + 20);
}

#define CALL(name) ((__typeof__(name) *)(void *)GetProcAddress(library, #name))

static DWORD WINAPI load_link_and_unload(void *path) {
    const char *argv[] = {"nvlink", "-arch=sm_90", "main.o", PADDING, "scale.o", "-o", "c.cubin"};
    HMODULE library = LoadLibraryA(path);
    CHECK(library);
    nvl_parser *parser = CALL(nvl_parser_create)(false);
    CHECK(CALL(nvl_register_link_options)(parser) == NVL_OK && CALL(nvl_parse_argv)(parser, COUNT(argv), argv) == NVL_OK);
    CHECK(CALL(nvl_link)(parser, NULL, NULL) == NVL_OK);
    CALL(nvl_parser_destroy)(parser);
    CHECK(FreeLibrary(library));
    return 0;
}

static void unloading(void) {
    CHECK(CopyFileA("nvlink_rs.dll", "second.dll", FALSE));
    for (int round = 0; round < 3; round++) on_small_stack(load_link_and_unload, "second.dll");
}

static void host_that_is_killed(void) {
    STARTUPINFOA start = {.cb = sizeof start};
    PROCESS_INFORMATION host;
    char line[] = "hosts.exe slowly";
    CHECK(CreateProcessA(NULL, line, NULL, NULL, FALSE, 0, NULL, NULL, &start, &host));
    wait_for_ptxas();
    HANDLE ptxas = OpenProcess(SYNCHRONIZE, FALSE, child_of(host.dwProcessId));
    CHECK(ptxas && TerminateProcess(host.hProcess, 1) && WaitForSingleObject(ptxas, 30000) == WAIT_OBJECT_0);
}

int main(int argc, char **argv) {
    if (argc == 2 && same(argv[1], "slowly")) return (int)link_slowly(NULL);
    helpers();
    optimizer_that_exits();
    cancellation();
    names();
    long_lived();
    unloading();
    host_that_is_killed();
    return 0;
}
