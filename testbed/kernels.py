"""A CUDA source with many places to edit, and a kernel that keeps cicc's optimiser busy."""

import re


def heavy(name, terms):
    return f"""
__global__ void {name}(float *p) {{
    float x = p[0];
#pragma unroll
    for (int i = 1; i < {terms}; i++) x = powf(x, p[i]) + tanf(x * i);
    p[threadIdx.x] = x;
}}
"""


# The front end's share of its time is far below the launcher's limit, so that a busy machine splits it too.
HEAVY = heavy("heavy", 96)
HOST_TYPES = """#include <map>
struct Settings { std::map<int, float> values; enum { ONE } kind; union { int a; float b; }; };
inline float setting(Settings &all) { return all.values[1]; }
static float (*getter)(Settings &) = setting;
"""
_SOURCE = """
@before@
struct @layout@ S { char c; int a @bits@; float b; };
@function@ __device__ float f(float x) {
    float s = 0;
    for (int i = 0; i < (int)x; i++) s += __sinf(i * x) * s;
    return s;
}
@variable@ __device__ int g[8] = {1};
static __constant__ float table[4] = {1, 2, @constant@};
namespace { __device__ int hidden = @hidden@; __global__ void unnamed(int *p) { *p = hidden; } }
template <int N, class F> __global__ void each(float *p, F op) { p[threadIdx.x] = op(p[N]) * table[N & 3]; }
extern "C" __global__ void @kernel@ k(const @argument@ S s, float *@pointer@ p, @pointee@ int *q, int n) {
    @statement@
    @loop@
    for (int i = 0; i < n; i++) {
        if (n & i) @branch@ p[i] = f(p[i + 1]) * @factor@ + s.a + *q; else p[i] = g[i];
        p[i + n] = *q;
    }
}
void launch(float *p, int *q, float scale) {
    @host@
    unnamed<<<1, 1>>>(q);
    each<@instance@><<<1, 32>>>(p, [=] __device__(float x) { return x @operator@ scale; });
}
"""
CHOICES = {
    "before": [
        "",
        "// A comment.\n\nstruct Unused { int a; };",
        "__device__ inline int unused(int a) { int b = a; return b; }",
        "__device__ float f(float) __attribute__((noinline));",
        "int first_external;",
        "auto on_the_host = [] { return 1; };",
        HOST_TYPES,
        "extern __device__ int elsewhere(int);",
        'constexpr const char *word() { return "{"; } const char *on_the_host() { return word(); }',
        "static __device__ inline __attribute__((used)) int kept(int a) { return a; }",
    ],
    "layout": ["", "alignas(16)", "__attribute__((packed))"],
    "bits": ["", ": 7"],
    "function": ["", "__noinline__", "__forceinline__", "__inline_hint__", "static", "__attribute__((used))"],
    "variable": ["", "__managed__", "const", "alignas(64)", "volatile", "static"],
    "constant": ["3", "3.0000002f"],
    "hidden": ["3", "4"],
    "kernel": ["", "__maxnreg__(40)", "__launch_bounds__(64)", "__launch_bounds__(64, 2)"],
    "argument": ["", "__grid_constant__"],
    "pointer": ["", "__restrict__"],
    "pointee": ["", "volatile", "const"],
    "statement": [
        "",
        "\n\n",
        "int never_read;",
        "__builtin_assume(n > 8);",
        'asm volatile("" ::: "memory");',
        'asm volatile("add.s32 %0, %0, 1;" : "+r"(n));',
        "n += __LINE__;",
        "__shared__ int shared[32]; shared[n] = n; __syncthreads(); n = shared[0];",
        "static __device__ int calls; n += calls++;",
    ],
    "loop": ["", "\n#pragma unroll 1\n", "\n#pragma unroll 3\n"],
    "branch": ["", "[[likely]]", "[[unlikely]]"],
    "factor": ["1.1f", "1.1000001f", "1.1"],
    "host": [
        "",
        "q += 1;",
        "auto earlier = [=] __device__(float x) { return x; }; each<0><<<1, 1>>>(p, earlier);",
    ],
    "instance": ["1", "2"],
    "operator": ["*", "+"],
}
OPTIONS = ["-std=c++20", "--extended-lambda"]


def source(**chosen):
    """Each place has its first choice unless another is given."""
    return re.sub(r"@(\w+)@", lambda place: chosen.get(place[1], CHOICES[place[1]][0]), _SOURCE)
