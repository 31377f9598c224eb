"""Makes the wheel: for `pip install .` from a fresh build, and for tools/release from finished programs.

Usage: wheel_backend.py COMMAND LIBRARY NOTICES PLATFORM DIRECTORY
"""

from __future__ import annotations

import re
import sys
import sysconfig
import tarfile
from pathlib import Path

import cargo_build
from wheel.wheelfile import WheelFile  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parent.parent
MANIFEST = dict(re.findall(r'(?m)^(version|description|license) = "(.*)"$', (ROOT / "Cargo.toml").read_text("utf-8")))
STEM = f"nvlink_rs-{MANIFEST['version']}"
METADATA = f"""Metadata-Version: 2.4
Name: nvlink-rs
Version: {MANIFEST["version"]}
Summary: {MANIFEST["description"]}
License-Expression: {MANIFEST["license"]}
License-File: LICENSE-APACHE
License-File: LICENSE-MIT
License-File: {cargo_build.NOTICES}
Requires-Python: >=3.9
Description-Content-Type: text/markdown

{(ROOT / "README.md").read_text(encoding="utf-8")}"""
SOURCES = "Cargo.toml Cargo.lock build.rs pyproject.toml README.md LICENSE-APACHE LICENSE-MIT benches docs include packaging python src"


def pack(command: Path, library: Path, notices: Path, platform: str, directory: Path) -> str:
    name, tag = f"{STEM}-py3-none-{platform}.whl", f"py3-none-{platform}"
    files = {f"nvlink_rs/{each}": ROOT / "python/nvlink_rs" / each for each in ("__init__.py", "py.typed")}
    files["nvlink_rs/include/nvlink_rs.h"] = ROOT / "include/nvlink_rs.h"
    library_name = "nvlink_rs.dll" if platform.startswith("win") else "libnvlink_rs.so.0"
    files[f"nvlink_rs/lib/{library_name}"] = library
    files[f"{STEM}.data/scripts/{command.name}"] = command
    files |= {f"{STEM}.dist-info/licenses/{path.name}": path for path in [*ROOT.glob("LICENSE-*"), notices]}
    with WheelFile(directory / name, "w") as wheel:
        for inside, path in files.items():
            wheel.write(str(path), inside)
        wheel.writestr(f"{STEM}.dist-info/METADATA", METADATA)
        wheel.writestr(
            f"{STEM}.dist-info/WHEEL", f"Wheel-Version: 1.0\nGenerator: nvlink-rs\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
    return name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    built = cargo_build.build(["build"])
    is_windows = sys.platform == "win32"
    return pack(
        built / ("nvlink-rs.exe" if is_windows else "nvlink-rs"),
        built / ("nvlink_rs.dll" if is_windows else "libnvlink_rs.so"),
        built / cargo_build.NOTICES,
        sysconfig.get_platform().replace("-", "_"),
        Path(wheel_directory),
    )


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    # The notices are about the crates in a binary, and only a build makes them.
    metadata = METADATA.replace(f"License-File: {cargo_build.NOTICES}\n", "")
    (info := Path(sdist_directory, "PKG-INFO")).write_text(metadata, encoding="utf-8")
    with tarfile.open(Path(sdist_directory, f"{STEM}.tar.gz"), "w:gz") as archive:
        for path in [info, *(ROOT / name for name in SOURCES.split())]:
            archive.add(path, f"{STEM}/{path.name}")
    info.unlink()
    return f"{STEM}.tar.gz"


if __name__ == "__main__":
    print(pack(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4], Path(sys.argv[5])))
