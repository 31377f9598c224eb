"""Links a random program in two steps, by way of -r outputs, and verifies the result against the first inputs."""

from __future__ import annotations

import random
from pathlib import Path

from kit.generating import jobs
from kit.generating.jobs import Recipe
from kit.generating.random_program import program
from kit.judging.verify import faults

RIGHT, REFUSED, UNLINKABLE = "right", "refused", "unlinkable"


def relink(first: str, second: str, recipe: Recipe, work: Path) -> list[str]:
    """`first` makes the -r outputs and `second` links them. This gives one of the three words above, or the faults."""
    seed, arch = int(recipe.source.split("/")[1]), recipe.config.split()[0]

    def link(linker: str, *arguments: str | Path) -> str | None:
        done = jobs.run([linker, f"-arch={arch}", *recipe.flags, *map(str, arguments)], work, recipe.release)
        return done.stderr if done.returncode else None

    try:
        cubins = jobs.assemble(program(seed, arch), recipe, work)
    except jobs.Unbuildable:
        return [UNLINKABLE]
    if link(second, *cubins, "-o", "direct") is not None:
        return [UNLINKABLE]
    rng, parts = random.Random(seed), list[Path]()
    cut = rng.randrange(len(cubins))
    for at, group in enumerate(filter(None, [cubins[:cut], cubins[cut:]])):
        if at == 0 and cut and rng.random() < 0.3:
            parts += group
        elif (said := link(first, "-r", *group, "-o", f"part{at}.cubin")) is not None:
            return [said]
        else:
            parts.append(work / f"part{at}.cubin")
    if (said := link(second, *parts, "-o", "relinked")) is not None:
        # As in nvlink, -r gives a common variable its place, so two outputs that have one clash.
        if "Multiple definition" in said and ".common" in "".join(program(seed, arch)):
            return [UNLINKABLE]
        return [REFUSED if "has fixed addresses" in said else said]
    return faults((work / "relinked").read_bytes(), [cubin.read_bytes() for cubin in cubins]) or [RIGHT]
