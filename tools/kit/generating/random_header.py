"""Random CUDA programs whose files have only a header in common. With few callers each, its functions are the most exposed
to what the optimiser concludes from all of their uses."""

from __future__ import annotations

import random

from kit.generating.random_cuda import Files

PREAMBLE = """#include <assert.h>
#include <stdio.h>
struct Pair { float a, b; int n; };
static __device__ float own[8];
static const __device__ float table[8] = {1, 2, 3, 5};
static __constant__ float fixed[8] = {7, 6};
static __shared__ float tile[32];
"""
PARAMETERS = "float x, int n, float* {restrict} q, Pair s"
HEADS = ["inline"] * 6 + ["static", "static", "__forceinline__", "inline __noinline__", "static __noinline__"]
PLAIN = [
    "x = x * s.a + {n};",
    "x = x / (s.b + {n});",
    "x += q[n];",
    "q[{n}] = x;",
    "x += q[0] + q[1] + q[2] + q[3];",
    "x += {n} / (n | 1);",
]
PLAIN += [
    "if (n > {n}) x = -x;",
    "x += s.n % 7;",
    "x = n ? x : s.a;",
    "x += n << (s.n & 3);",
    "x = (double)x / (n + {n}.25);",
]
PLAIN += [
    "x += threadIdx.x / (n | 1);",
    "x += (long long)n * s.n / 3;",
    "for (int i = 0; i < 4; i++) x = x * x + q[i];",
]
PLAIN += ["switch (n) {{ case 1: x += 2; break; case 2: x *= 5; break; case 3: x = q[1]; break; default: x -= 1; }}"]
PLAIN += [
    'asm volatile("add.f32 %0, %0, %1;" : "+f"(x) : "f"(s.a));',
    "x += ((float2*)q)->y;",
    "*(Pair*)q = s;",
    "if (x > s.a) return 1;",
]
PLAIN += [
    "{{ float few[3] = {{x, s.a, s.b}}; x += few[n & 1]; }}",
    "x = x * s.a + x * s.b;",
    "x += s.a * s.b - x * n;",
    "x = s.a / x + s.b / x;",
]
PLAIN += [
    "x += (unsigned)x / (unsigned)(s.n | n);",
    "x += [&](float y) {{ return y * s.a + n; }}(x);",
    "if (n && s.n > 2) q[n] = 0; else q[1] += x;",
]
PLAIN += [
    "x += n > s.n ? n : s.n;",
    "x += q[blockIdx.x * n + s.n];",
    "x += *(volatile float*)q;",
    "x += n & 1 ? q[0] : q[n];",
]
SPECIAL = [
    "x += expf(s.a);",
    "x = sinf(x + n);",
    "x = sin((double)x);",
    "x = fmaxf(x, n);",
    "x = sqrtf(s.b) + x;",
    "atomicAdd(q, x);",
]
SPECIAL += [
    "own[n & 7] = x;",
    "x += own[{n}];",
    "x += table[n & 7];",
    "x += fixed[n & 7];",
    "tile[n & 31] = x; x += tile[threadIdx.x];",
]
SPECIAL += [
    "{{ static int calls; x += calls++; }}",
    "{{ __shared__ float local[8]; local[n & 7] = x; x += local[threadIdx.x]; }}",
]
SPECIAL += [
    "{{ const float steps[5] = {{3, 1, 4, 1, {n}}}; x += steps[n]; }}",
    'printf("%f", x);',
    "assert(n != {n});",
    "__syncthreads();",
]
SPECIAL += ["x += __shfl_xor_sync(~0u, x, n);", "for (int i = 0; i < n; i++) x = x * x + i;", "x += __ldg(q);"]


class HeaderProgram(Files):
    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(f"header {seed}")
        self.count = 4
        self.special = rng.sample(SPECIAL, rng.choice([0, 1, 2, 4]))
        self.helpers: list[str] = []
        self.header = PREAMBLE
        for at in range(rng.randint(3, 8)):
            parameters = PARAMETERS.format(restrict=rng.choice(["", "__restrict__"]))
            body = " ".join(self.statement(rng, 0.25) for _ in range(rng.choice([1, 1, 2, 3])))
            self.header += f"{rng.choice(HEADS)} __device__ float h{at}({parameters}) {{ {body} return x; }}\n"
            self.helpers.append(f"h{at}")
        self.seeds = [rng.random() for _ in range(self.count)]

    def statement(self, rng: random.Random, share_of_calls: float) -> str:
        if self.helpers and rng.random() < share_of_calls:
            choices = [["x", "x", "0.3f"], ["n", "n & 3", "0", "3"], ["q", "q", "q + n"], ["s", "Pair{2, 3, 4}"]]
            return f"x += {rng.choice(self.helpers)}({', '.join(map(rng.choice, choices))});"
        return rng.choice(self.special if self.special and rng.random() < 0.3 else PLAIN).format(n=rng.randrange(8))

    def kernel(self, rng: random.Random, name: str) -> str:
        head = rng.choice(["", "static"]) + " __global__ void " + rng.choice(["", "", "__launch_bounds__(64)"])
        memory = rng.choice(
            [
                "float* q = p;",
                "float* q = p;",
                "float q[16] = {p[1]};",
                "__shared__ __align__(16) float q[64]; q[n] = *p;",
            ]
        )
        body = " ".join(self.statement(rng, 0.7) for _ in range(rng.randint(1, 3))).replace("return 1;", "return;")
        return f"{head} {name}(float* p, int n, Pair s) {{ float x = *p; {memory} {body} *p = x; }}\n"

    def file(self, index: int) -> str:
        rng = random.Random(self.seeds[index])
        names = [f"k{index}_{at}" for at in range(rng.randint(1, 3))]
        launches = "".join(
            f"{name}<<<1, 1>>>(0, 0, {{}}); " for name in names if name == names[0] or rng.random() < 0.5
        )
        return (
            self.header + "".join(self.kernel(rng, name) for name in names) + f"void launch{index}() {{ {launches}}}\n"
        )
