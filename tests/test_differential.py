"""The corpus, random programs and random command lines, against nvlink."""

import pytest
from conftest import NVLINK, OURS, ROOT, cases, run

from kit.generating.jobs import Recipe
from kit.judging import verdict
from kit.judging.relink import REFUSED, RIGHT, UNLINKABLE, relink

# These take half of the corpus's time to compile.
HEAVY = {"cub-thrust", "libcudacxx", "cooperative", "clusters"}
LIGHT = [case for case in sorted((ROOT / "tests/corpus").iterdir()) if case.name not in HEAVY]
OTHERS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_100a", "sm_103", "sm_110", "sm_120", "sm_121"]
OTHERS += ["sm_90 -dlto -use_fast_math", "sm_75 -G", "sm_120 -G", "sm_80 -lineinfo", "sm_100 -lineinfo"]
# Each release with its oldest and its newest target.
RELEASES = {"12.4": (60, "90a"), "12.6": (60, "90a"), "12.8": (60, 120), "12.9": (60, 121)}
RELEASES |= {f"13.{minor}": (75, 121) for minor in range(6)}
OPTIONS = """-r --preserve-relocs --shared --force-rela --reserve-null-pointer --disable-smem-reservation=true
--enable-extended-smem=true --syscall-const-offset=16 -v -extrawarn --allow-undefined-globals --keep-system-libraries
--ignore-host-info --use-host-info -w -Werror -disable-infos --report-arch --tool-name=ld --cuda-api-version=13.0
--kernels-used=run --variables-used=x --nv-host=link.args --verbose-tkinfo=true --suppress-stack-size-warning
--device-stack-protector=true""".split()


def link_check(*arguments):
    run(ROOT / "tools/link-check", OURS, *arguments)


@pytest.mark.parametrize("config", cases(["sm_90"], OTHERS))
def test_corpus(config):
    link_check("-c", config)


MATRIX = [f"{release} sm_{sm}" for release, ends in RELEASES.items() for sm in (*ends, 90)]
MATRIX += [f"{release} sm_90 {flag}" for release in RELEASES for flag in ("-G", "-lineinfo", "-dlto", "--ptx-only")]


@pytest.mark.extended
@pytest.mark.parametrize("setting", ["12.9 sm_70", "12.9 sm_75", "12.9 sm_120", "13.5 sm_120", *MATRIX])
def test_corpus_of_each_toolkit(setting):
    release, config = setting.split(maxsplit=1)
    link_check("-t", release, "-c", config)


# Compiling is most of CI's time, so the settings share the programs. The extended tests give each one all of them.
SHARES = {"12.9 sm_70": LIGHT[::3], "13.5 sm_90": LIGHT[1::3], "13.0 sm_80": LIGHT[::2], "13.0 sm_100": LIGHT[1::2]}
SHARES |= {"13.0 sm_90 -G": LIGHT[1::3], "13.0 sm_90 -dlto": LIGHT[2::3]}


@pytest.mark.parametrize("setting", SHARES)
def test_light_part_of_the_corpus(setting):
    release, config = setting.split(maxsplit=1)
    link_check("-t", release, "-c", config, *SHARES[setting])


def test_edges():
    link_check(*(ROOT / "tests/edges").iterdir())


def test_aligned_dynamic_shared_memory_of_the_newest_toolkit():
    link_check("-t", "13.5", ROOT / "tests/edges/aligned-dynamic-shared")


@pytest.mark.parametrize(
    "setting",
    cases(
        ["13.0 sm_90a", "13.0 sm_100a", "13.5 sm_100a"],
        ["13.0 sm_80", "12.9 sm_70", "12.9 sm_100a", "13.3 sm_90a", "13.5 sm_90a"],
    ),
)
def test_features_of_ptx(setting):
    release, config = setting.split()
    link_check("-t", release, "-c", config, "ptx")


@pytest.mark.parametrize("option", OPTIONS)
def test_option(option):
    link_check("-c", "sm_90", f"-x={option}")


@pytest.mark.parametrize("option", cases(["-r", "--preserve-relocs", "--force-rela"], OPTIONS))
def test_option_before_sm_90(option):
    link_check("-c", "sm_80", f"-x={option}", *SHARES["13.0 sm_80"])


@pytest.mark.parametrize("release", cases(["13.0"], ["13.5"]))
def test_debug_information_under_r_from_sm_100(release):
    link_check("-t", release, "-c", "sm_120 -G", "-x=-r", ROOT / "tests/corpus/calls")


def test_reported_failures():
    link_check(*(ROOT / "tests/reports").iterdir())


@pytest.mark.extended
def test_cufft():
    link_check("-c", "sm_80", "-c", "sm_90", "-c", "sm_100", ROOT / "tests/libraries/cufft")


@pytest.mark.parametrize("setting", ["13.0 sm_80", "13.0 sm_100", "13.0 sm_90 -g", "12.9 sm_70", "13.5 sm_90"])
def test_random_programs(setting):
    release, config = setting.split(maxsplit=1)
    run(ROOT / "tools/random-check", OURS, "-t", release, "-c", config, "--count=40")


@pytest.mark.extended
def test_many_random_programs_have_the_same_bytes():
    summary = run(ROOT / "tools/random-check", OURS, "--first=500000", "--count=500").stdout.splitlines()[-1]
    assert int(summary.split()[0]) >= 475, summary


@pytest.mark.parametrize("release", ["13.0", "13.5"])
def test_random_relocatable_debug_links(release):
    run(ROOT / "tools/random-check", OURS, "-t", release, "-c", "sm_90 -g", "-x=-r", "-x=-g", "--count=20")


SYMBOL_RULES = cases(
    ["random/4 13.5 sm_120 -g : -g", "wide/170098 12.9 sm_90"],
    ["random/5 13.4 sm_120 -g : -g", "wide/170057 13.4 sm_120"],
)


@pytest.mark.parametrize("recipe", SYMBOL_RULES)
def test_symbols_of_other_releases(recipe):
    outcome, departures = verdict.attempt(str(OURS), Recipe.parse(recipe))
    # A wide job may go through -r, and that departure excuses only relocations.
    assert outcome in (verdict.SAME, verdict.EQUAL) or (outcome, departures) == (verdict.KNOWN, ["addresses-under-r"])


@pytest.mark.parametrize("config", ["sm_80", "sm_90", "sm_120"])
def test_random_builds(config):
    run(ROOT / "tools/random-check", OURS, "-c", config, "--wide", "--count=60")


@pytest.mark.parametrize("count", cases([1], [20]))
@pytest.mark.parametrize("config", cases(["sm_90 -dlto"], ["sm_120 -dlto -use_fast_math"]))
def test_random_lto_programs_cold_and_after_an_edit(config, count):
    run(ROOT / "tools/random-check", OURS, "-c", config, f"--count={count}")


RARE_SEEDS = {
    "sm_80": [99, 70280, 90139, 120043, 120498, 130218, 160449],
    "sm_90": [70281, 120225, 180469, 190221],
    "sm_120": [70148, 160162],
}


@pytest.mark.parametrize(("target", "seed"), [(target, seed) for target, seeds in RARE_SEEDS.items() for seed in seeds])
def test_rare_random_builds(target, seed):
    assert verdict.attempt(str(OURS), Recipe(f"wide/{seed}", config=target)).outcome in (
        verdict.SAME,
        verdict.EQUAL,
        verdict.KNOWN,
    )


@pytest.mark.parametrize("target", ["sm_80", "sm_120"])
def test_relocatable_outputs_link_again_rightly(target, tmp_path):
    """Those of nvlink have fixed addresses, so we link them rightly or refuse them."""
    recipes = [Recipe(f"random/{seed}", config=target) for seed in range(20)]
    ours, theirs = (
        {word for recipe in recipes for word in relink(str(first), str(OURS), recipe, tmp_path)} - {UNLINKABLE}
        for first in (OURS, NVLINK)
    )
    assert ours == {RIGHT} and theirs == {RIGHT, REFUSED}


@pytest.mark.parametrize("seed", [500244, 500256, 500610])
def test_rare_orders_of_attributes(seed):
    assert verdict.attempt(str(OURS), Recipe(f"random/{seed}")).outcome == verdict.SAME


def test_random_command_lines():
    run(ROOT / "tools/option-check", OURS, "--seed=1", "--count=800")
