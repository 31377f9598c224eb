"""Packs a random program as real builds do, and chooses the options of its link."""

from __future__ import annotations

import random
import re
from dataclasses import replace
from pathlib import Path

from kit.generating.jobs import Job, Recipe, assemble, make, run
from kit.generating.random_program import program

OPTIONS = ["", "", "-r", "--preserve-relocs", "--kernels-used", "-g"]
OTHER_TARGETS = ["75", "80", "86", "90", "100", "120"]


class Build:
    def __init__(self, linker: str, recipe: Recipe, work: Path, rng: random.Random) -> None:
        self.linker, self.recipe, self.work, self.rng = linker, recipe, work, rng
        self.sm = recipe.config.split()[0][3:]

    def make(self, *command: str) -> None:
        make(list(command), self.work, self.recipe.release)

    def fatbin(self, stem: str) -> str:
        """The cubin among decoys, which are for other targets or less suitable, and which no link may take."""
        images = [f"kind=elf,sm={self.sm},file={stem}.cubin"]
        for sm in self.rng.sample(OTHER_TARGETS, self.rng.randrange(3)):
            decoy = f"decoy{sm}"
            (self.work / f"{decoy}.ptx").write_text(
                f"//\n\n.version 8.7\n.target sm_{sm}\n.address_size 64\n.global .u32 decoy;\n"
            )
            if sm == self.sm or self.rng.random() < 0.5:
                images.append(f"kind=ptx,sm={sm},file={decoy}.ptx")
            else:
                self.make("ptxas", f"-arch=sm_{sm}", "-c", f"{decoy}.ptx", "-o", f"{decoy}.cubin")
                images.append(f"kind=elf,sm={sm},file={decoy}.cubin")
        self.rng.shuffle(images)
        compression = self.rng.choice([[], ["--compress-all"]])
        self.make(
            "fatbinary",
            "-64",
            "--device-c",
            f"--create={stem}.fatbin",
            *compression,
            *(f"--image3={each}" for each in images),
        )
        return f"{stem}.fatbin"

    def host_object(
        self, name: str, stems: list[str], ids: list[str], launched: list[str] | None, more: str = ""
    ) -> str:
        lines = ['.section __nv_relfatbin,"a"'] * bool(stems) + [
            f'.balign 8\n.incbin "{self.fatbin(stem)}"' for stem in stems
        ]
        lines += ['.section .nvFatBinSegment,"aw"', ".quad 0, 0, 0"]
        lines += ['.section __nv_module_id,"a"', *(f'.asciz "{each}"' for each in ids)]
        if launched is not None:
            for kind in ("KI", "KE", "DI", "DE", "CI", "CE"):
                lines += [
                    f'.section .nvHR{kind},"a"',
                    *(f'.asciz "{each}"' for each in launched * kind.startswith("K")),
                    ".byte 0",
                ]
        (self.work / f"{name}.s").write_text("\n".join([*lines, more, ""]))
        self.make("as", f"{name}.s", "-o", f"{name}.o")
        return f"{name}.o"

    def inputs(self, stems: list[str], kernels: list[str]) -> list[str]:
        rng, form = self.rng, self.rng.choice(["cubins", "fatbins", "objects", "archive", "device-linked", "merged"])
        if form in ("cubins", "fatbins"):
            return [f"{stem}.cubin" if form == "cubins" else self.fatbin(stem) for stem in stems]
        launched = rng.sample(kernels, rng.randint(0, len(kernels)))
        objects = [
            self.host_object(stem, [stem], [f"_{stem}"], launched if rng.random() < 0.9 else None) for stem in stems
        ]
        cut = rng.randrange(len(objects))
        if form == "archive":
            self.make("ar", "rcS", "libpart.a", *objects[cut:])
            return [*objects[:cut], *rng.choice([["libpart.a"], ["-L.", "-lpart"]])] if cut else ["libpart.a"]
        if form == "device-linked":
            # A library that did its own device link has copies of the modules, which would clash if they were linked.
            library = [self.host_object(f"copy{stem}", [stem], [f"_copy{stem}"], launched) for stem in stems]
            code = f'.section .nv_fatbin,"a"\n.balign 8\n.incbin "{self.fatbin(stems[0])}"'
            library.insert(cut, self.host_object("linked", [], [f"def _copy{stem}" for stem in stems], None, code))
            self.make("ar", "rcS", "liblinked.a", *library)
            objects.insert(cut, "liblinked.a")
        if form == "merged" and self.recipe.release >= "13":
            parts = stems[cut:]
            prelink = [
                self.linker,
                f"-arch=sm_{self.sm}",
                "-r",
                *(f"{stem}.cubin" for stem in parts),
                "-o",
                "merged.cubin",
            ]
            if run(prelink, self.work, self.recipe.release).returncode == 0:
                mark = ".data\n.weak __nv__fatDeviceText_dummy\n__nv__fatDeviceText_dummy: .quad 0"
                ids = [f"_{stem}" for stem in ["merged", *parts]]
                objects[cut:] = [self.host_object("merged", ["merged", *parts], ids, launched, mark)]
        return objects


def wide_job(linker: str, recipe: Recipe, work: Path) -> Job:
    seed, arch = int(recipe.source.split("/")[1]), recipe.config.split()[0]
    rng, texts = random.Random(f"wide {seed}"), program(seed, arch)
    kernels = sorted({name for text in texts for name in re.findall(r"\.entry (\w+)", text)})
    option = rng.choice(OPTIONS)
    if option == "--kernels-used":
        option += "=" + ",".join(rng.sample(kernels, rng.randint(1, len(kernels))))
    recipe = replace(recipe, config=recipe.config + " -g" * (option == "-g"), flags=(*recipe.flags, *option.split()))
    cubins = assemble(texts, recipe, work)
    inputs = Build(linker, recipe, work, rng).inputs([cubin.stem for cubin in cubins], kernels)
    label = f"{recipe} ({' '.join(inputs)})"
    return Job(label, work, recipe.release, [f"-arch={arch}", *inputs, *recipe.flags], None, cubins)
