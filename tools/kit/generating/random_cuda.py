"""Random CUDA programs for LTO: files that share a header, some of which call each other and some of which do not."""

from __future__ import annotations

import random

MATH = ["x / (y + {n})", "sqrtf(x * x + {n})", "x * y + {n}", "sinf(x + {n})", "expf(y) - {n}", "powf(x, y + {n})"]
MATH += ["(float)((double)x / (y + {n}.25))", "(float)((long long)x % ((long long)y + {n}))", "fmaxf(x, y * {n})"]
FEATURES = ["calls", "variables", "shared", "dynamic", "system", "noinline", "large", "loops", "templates", "families"]
RARE_FEATURES = ["recursion", "pointers", "copies differ", "dead reference"]


class Files:
    """Each is written from a seed of its own."""

    rng: random.Random
    count: int
    seeds: list[float]

    def file(self, index: int) -> str:
        raise NotImplementedError

    def edit(self) -> int:
        """Rewrites one file, and says which."""
        index = self.rng.randrange(self.count)
        self.seeds[index] = self.rng.random()
        return index


class Program(Files):
    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(f"cuda {seed}")
        self.features = {name for name in FEATURES if rng.random() < 0.55}
        self.features |= {name for name in RARE_FEATURES if rng.random() < 0.06}
        self.count = rng.randint(2, 4)
        self.helpers: list[str] = []
        self.header = self.make_header()
        self.seeds = [rng.random() for _ in range(self.count)]

    def statement(self, rng: random.Random, callees: list[str], data: list[str]) -> str:
        choices = ["x = " + rng.choice(MATH).format(n=rng.randrange(99)) + ";"] * 3
        if callees:
            choices += [f"y = {rng.choice(callees)}(x, {rng.choice(['y', 'y', '3'])});"] * 3
        choices += [
            rng.choice(["x += {}[(int)y & 7];", "{}[(int)x & 7] = y;"][: 1 + (name[0] != "c")]).format(name)
            for name in data[:: rng.choice([1, -1])][:2]
        ]
        if "system" in self.features and rng.random() < 0.25:
            choices += [
                f'printf("{rng.choice(["%f", "x %f", "y %f"])}", x);',
                "assert(x != y);",
                "free(malloc((int)x));",
            ]
        if "loops" in self.features:
            choices += [
                f"scale({rng.choice(['&x, 1', *(f'{name}, {rng.randrange(9)}' for name in data if name[0] != 'c')])});"
            ] * bool(callees)
            choices.append("for (int i = 0; i < (int)y; i++) x = x * x + i;")
        return rng.choice(choices)

    def body(self, rng: random.Random, length: int, callees: list[str], data: list[str]) -> str:
        own = []
        if "shared" in self.features and rng.random() < 0.25:
            own = [f"s{at}" for at in range(rng.randint(1, 2))]
        declared = "".join(
            f"__shared__ float {name}[{rng.choice([8, 8, 40])}]; {name}[threadIdx.x] = x; " for name in own
        )
        return declared + "\n    ".join(
            self.statement(rng, callees, rng.sample([*data, *own], min(2, len(data + own)))) for _ in range(length)
        )

    def function(self, rng: random.Random, head: str, name: str, callees: list[str], data: list[str]) -> str:
        length = rng.choice([1, 1, 2, 3, *[25] * ("large" in self.features)])
        return f"{head} __device__ float {name}(float x, float y) {{\n    {self.body(rng, length, callees, data)}\n    return x + y; }}\n"

    def make_header(self) -> str:
        rng, text = self.rng, "#include <assert.h>\n#include <stdio.h>\n"
        text += "inline __device__ void scale(float* p, int n) { for (int i = 0; i < n; i++) p[i] = p[i] * n + 1; }\n"
        for at in range(rng.randint(1, 5)):
            heads = [
                "inline",
                "inline",
                "static",
                "__forceinline__",
                *["inline __noinline__"] * ("noinline" in self.features),
            ]
            text += self.function(rng, rng.choice(heads), f"h{at}", self.helpers, [])
            self.helpers.append(f"h{at}")
        if "copies differ" in self.features:
            text += f"{rng.choice(['inline', '__forceinline__'])} __device__ float odd(float x, float y) {{ return x + FILE_NUMBER; }}\n"
            self.helpers.append("odd")
        if "templates" in self.features:
            text += f"template <int N> __global__ void common(float* p) {{ float x = *p, y = N; {self.body(rng, 3, self.helpers, [])} *p = x + y; }}\n"
        return text

    def file(self, index: int) -> str:
        rng, features = random.Random(self.seeds[index]), self.features
        text, callees, data, launches = (
            f"#define FILE_NUMBER {index}\n{self.header}",
            rng.sample(self.helpers, rng.randint(0, len(self.helpers))),
            [],
            [],
        )
        other = rng.randrange(self.count)
        if "variables" in features:
            text += f"__device__ float g{index}[8] = {{{rng.choice(['1, 2', '0, 0, 3, 4, 5', '0'])}}}, g{index}b[8];\n__constant__ float c{index}[8] = {{3}};\n"
            text += f"static __device__ float own[8];\n__device__ float* pointer{index} = g{index}b;\n"
            data += rng.sample([f"g{index}", f"g{index}b", f"c{index}", "own", f"pointer{index}"], 3)
            launches += [f"cudaMemcpyToSymbol({name}, p, 4);" for name in data if rng.random() < 0.4]
            if other != index and rng.random() < 0.3:
                text += f"extern __device__ float g{other}[8];\n"
                data.append(f"g{other}")
        if "dynamic" in features and rng.random() < 0.6:
            name = rng.choice(["dynamic", f"dynamic{index}"])
            text += f"extern __shared__ {rng.choice(['', '__align__(64)']) * (name != 'dynamic')} float {name}[];\n"
            data.append(name)
        if "shared" in features and rng.random() < 0.3:
            text += "static __shared__ float tile[24];\n"
            data.append("tile")
        if "calls" in features and other < index and rng.random() < 0.7:
            text += f"extern __device__ float f{other}_0(float, float);\n"
            callees.append(f"f{other}_0")
        for at in range(rng.randint(1, 3)):
            text += self.function(
                rng, rng.choice(["", *["__noinline__"] * ("noinline" in features)]), f"f{index}_{at}", callees, data
            )
            callees.append(f"f{index}_{at}")
        if "recursion" in features:
            text += "static __device__ float again(float x, float y) { return x < 1 ? y : again(x - 1, y) * again(x - 2, y); }\n"
            callees.append("again")
        if "pointers" in features and index == 1:
            text += "__device__ float (*chosen)(float, float) = f1_0;\n"
            callees.append("chosen")
        if "dead reference" in features and index == 1:
            text += "extern __device__ int nowhere(); __device__ int dead() { return nowhere(); }\n"
        for at in range(rng.randint(0 if index else 1, 6)):
            # Names start with each other, as patterns must not confuse them.
            name, head = f"k{index}" + "x" * at, rng.choice(["", "static", 'extern "C"'])
            body = self.body(rng, rng.choice([2, 8, 20]), callees, data)
            text += f"{head} __global__ void {name}(float* p) {{ float x = p[0], y = p[1];\n    {body}\n    *p = x + y; }}\n"
            launches += [f"{name}<<<1, 1>>>(p);"] * (rng.random() < 0.8)
        for name in [f"family{index}_{at}" for at in range(rng.randint(1, 2))] * ("families" in features):
            head, body = f"template <int N> {rng.choice(['', 'static'])}", self.body(rng, 2, callees, data)
            rare = f"if constexpr (N == 4) {{ {self.statement(rng, callees, data)} }}"
            if rng.random() < 0.6:
                # Each kernel has a function of its own, which may or may not be inlined.
                kind = rng.choice(["", "", "__noinline__"] if "noinline" in features else [""])
                text += f"{head} {kind} __device__ float {name}_step(float x, float y) {{ {rare} return x + y * N; }}\n"
                rare = f"y = {name}_step<N>(x, y);"
            text += f"{head} __global__ void {name}(float* p) {{ float x = *p, y = N; {body} {rare} *p = x + y; }}\n"
            launches += [f"{name}<{n}><<<1, 1>>>(p);" for n in rng.sample(range(9), 6)]
            rng.shuffle(launches)
        launches += [f"common<{rng.randrange(3)}><<<1, 1>>>(p);"] * ("templates" in features)
        return text + f"void launch{index}(float* p) {{ {' '.join(launches)} }}\n"
