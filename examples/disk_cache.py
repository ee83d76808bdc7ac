"""A compile cache that outlives the process, and keys on only the options that were read.

    python examples/disk_cache.py folder                            compiled
    python examples/disk_cache.py folder                            loaded
    KERNELS_VERBOSE=1 python examples/disk_cache.py folder          loaded
    KERNELS_DTYPE=float16 python examples/disk_cache.py folder      compiled

It needs diskcache.
"""

import sys

import diskcache

import hotscope


class Options(hotscope.Config, name="kernels"):
    dtype: str = hotscope.option("float32", env="KERNELS_DTYPE")
    passes: frozenset[str] = frozenset({"fuse", "tile", "unroll"})
    verbose: bool = hotscope.option(False, env="KERNELS_VERBOSE")


options = Options()


def compile_kernel(name):
    return f"{name}<{options.dtype}> after {', '.join(sorted(options.passes))}"


def load_or_compile(disk, name):
    # A digest covers no code, so a real cache also keys on the compiler's version.
    known_reads = disk.get(f"{name} reads", set())
    for names in known_reads:
        try:
            key = hotscope.KeyBuilder(*map(hotscope.lookup, names)).key()
        except LookupError:  # This process has not declared one of them.
            continue
        if (kernel := disk.get(f"{name} {key.digest()}")) is not None:
            return "loaded", kernel

    with hotscope.record() as reads:
        kernel = compile_kernel(name)
    if (key := reads.key()) is not None:
        disk[f"{name} {key.digest()}"] = kernel
        disk[f"{name} reads"] = known_reads | {tuple(variable.name for variable in reads.variables)}
    return "compiled", kernel


if __name__ == "__main__":
    with diskcache.Cache(sys.argv[1]) as disk:
        print(*load_or_compile(disk, "matmul"))
