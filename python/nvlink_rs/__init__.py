"""Links CUDA device code in memory.

    cubin = nvlink_rs.link({"main.o": main, "scale.ptx": ptx}, "-arch=sm_90").cubin

A link releases the GIL, and any number may run at once.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import weakref
from collections.abc import Iterable, Mapping
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

__all__ = ["DEFAULT_HELPERS", "INCLUDE_DIR", "LIBRARY", "Diagnostic", "Helpers", "LinkError", "Result", "link"]

INCLUDE_DIR = Path(__file__).parent / "include"
LIBRARY = Path(__file__).parent / "lib" / ("nvlink_rs.dll" if os.name == "nt" else "libnvlink_rs.so.0")

_IN_MEMORY = 1
_SEVERITIES = ("note", "info", "warning", "error", "fatal")
_OUTPUTS = {"cubin": 0, "map": 3, "fatbin": 6, "host_object": 7}


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    code: str
    message: str
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Result:
    """An output is empty unless the options ask for it: --map=NAME, --fatbin=NAME or --host-object=NAME."""

    cubin: bytes
    map: bytes
    fatbin: bytes
    host_object: bytes
    stdout: str
    diagnostics: tuple[Diagnostic, ...]
    # All that the command would have printed there: the diagnostics, and what ptxas said.
    stderr: str = ""


class LinkError(Exception):
    """Its text is what the command would have printed."""

    def __init__(self, text: str, diagnostics: tuple[Diagnostic, ...] = ()) -> None:
        super().__init__(text)
        self.diagnostics = diagnostics


class _Input(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("name", c_char_p), ("data", c_char_p), ("length", c_size_t)]


class _Params(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("flags", c_uint32),
        ("threads", c_uint32),
        ("inputs", POINTER(_Input)),
        ("count", c_size_t),
        ("unused", c_void_p * 6),
        ("helpers", c_void_p),
    ]


class _Diagnostic(ctypes.Structure):
    _fields_ = [
        ("severity", c_uint32),
        ("code", c_char_p),
        ("message", c_char_p),
        ("notes", POINTER(c_char_p)),
        ("note_count", c_size_t),
    ]


_c = ctypes.CDLL(str(LIBRARY))
_c.nvl_parser_create.argtypes, _c.nvl_parser_create.restype = [c_bool], c_void_p
_c.nvl_result_diagnostic.argtypes, _c.nvl_result_diagnostic.restype = [c_void_p, c_size_t], POINTER(_Diagnostic)
_c.nvl_helpers_create.restype = c_void_p
_c.nvl_status_text.restype = _c.nvl_result_stdout.restype = _c.nvl_result_stderr.restype = c_char_p


class Helpers:
    """Keeps the processes that run NVIDIA's optimiser ready between links. `link` has one of its own.

    It is safe across threads and after a fork. Its processes end with `end_idle`, with the object, or at exit.
    """

    def __init__(self) -> None:
        self._handle = c_void_p(_c.nvl_helpers_create())
        # At exit a daemon thread may still be linking with it.
        weakref.finalize(self, _c.nvl_helpers_destroy, self._handle).atexit = False
        _all_helpers.add(self)

    def end_idle(self) -> None:
        _c.nvl_helpers_end_idle(self._handle)


_all_helpers: weakref.WeakSet[Helpers] = weakref.WeakSet()
DEFAULT_HELPERS = Helpers()


@atexit.register
def _end_all_helpers() -> None:
    for helpers in list(_all_helpers):
        helpers.end_idle()


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _c_string(text: str) -> bytes:
    if "\0" in text:
        raise ValueError(f"a NUL in {text!r}")
    return os.fsencode(text)


def _diagnostics(result: c_void_p) -> tuple[Diagnostic, ...]:
    records = (
        pointer.contents for pointer in takewhile(bool, (_c.nvl_result_diagnostic(result, at) for at in count()))
    )
    return tuple(
        Diagnostic(
            _SEVERITIES[each.severity],
            _text(each.code),
            _text(each.message),
            tuple(map(_text, each.notes[: each.note_count])),
        )
        for each in records
    )


def _output(result: c_void_p, kind: int) -> bytes:
    data, length = c_void_p(), c_size_t()
    is_absent = _c.nvl_result_output(result, kind, byref(data), byref(length)) or not data.value
    return b"" if is_absent else (ctypes.c_char * length.value).from_address(data.value or 0).raw


def link(
    inputs: Mapping[str, bytes] | Iterable[tuple[str, bytes]], *options: str, helpers: Helpers | None = DEFAULT_HELPERS
) -> Result:
    """Links named cubins, fatbins, PTX, LTO IR, objects and archives, with nvlink's options. It writes no file.

    With `helpers=None` no process outlives the call.
    """
    pairs = inputs.items() if isinstance(inputs, Mapping) else inputs
    held = [(_c_string(name), bytes(memoryview(data))) for name, data in pairs]
    array = (_Input * len(held))(*(_Input(ctypes.sizeof(_Input), name, data, len(data)) for name, data in held))
    params = _Params(ctypes.sizeof(_Params), _IN_MEMORY, 0, array, len(held), helpers=helpers and helpers._handle)
    argv = (c_char_p * (1 + len(options)))(*map(_c_string, ("nvlink-rs", *options)))
    parser, result = c_void_p(_c.nvl_parser_create(False)), c_void_p()
    try:
        _c.nvl_register_link_options(parser)
        _c.nvl_parse_argv(parser, c_int(len(argv)), argv)
        if status := _c.nvl_link(parser, byref(params), byref(result)):
            raise LinkError(
                _text(_c.nvl_result_stderr(result) if result else _c.nvl_status_text(status)), _diagnostics(result)
            )
        outputs = {name: _output(result, kind) for name, kind in _OUTPUTS.items()}
        stdout, stderr = _text(_c.nvl_result_stdout(result)), _text(_c.nvl_result_stderr(result))
        return Result(**outputs, stdout=stdout, diagnostics=_diagnostics(result), stderr=stderr)
    finally:
        _c.nvl_result_destroy(result)
        _c.nvl_parser_destroy(parser)
