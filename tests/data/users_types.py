"""Checked by mypy, never run. Each `ignore` is an error that mypy must find."""

from collections.abc import Generator
from pathlib import Path
from typing import Literal

from typing_extensions import assert_type

import hotscope
from hotscope.distributed import atomic_write, write_dirpath

dtype = hotscope.Var("dtype", "float32")
count = hotscope.Var[int]("count")
flag = hotscope.Flag("flag")
devices = hotscope.Stack[str]("devices")

assert_type(dtype, hotscope.Var[str])
assert_type((dtype.get(), dtype.value, count.get(), flag.get()), tuple[str, str, int, bool])
assert_type(count.get(None), int | None)
assert_type((devices.get(), devices.top()), tuple[tuple[str, ...], str])
assert_type(hotscope.in_save_context(), bool)
assert_type(hotscope.KeyBuilder(dtype, flag, devices).key(), hotscope.ContextKey)
dtype.set_default(dtype.set_default("float16"))
dtype.scope(16)  # type: ignore[arg-type]
devices.push(0)  # type: ignore[arg-type]


def forward(x: int, *, name: str = "") -> float:
    return x


def batches(n: int) -> Generator[int, None, None]:
    yield n


assert_type(dtype.scope("float16")(forward)(1, name=""), float)
assert_type(hotscope.trace_cache(forward)(1, name=""), float)
assert_type(hotscope.trace_cache(maxsize=None, depends_on=[dtype, flag])(forward)(1), float)
assert_type(hotscope.specialize(lambda function: function)(forward)(1), float)
hotscope.specialize(lambda function: function)(forward).lower(1).compile()
assert_type(hotscope.propagate(forward)(1), float)
assert_type(hotscope.snapshot().run(forward, 1, name=""), float)
assert_type(next(hotscope.isolated(batches)(1)), int)
assert_type(hotscope.trace_cache(forward).explain(), str | None)
flag.scope()(forward)("1")  # type: ignore[arg-type]
hotscope.trace_cache(forward)("1")  # type: ignore[arg-type]
hotscope.propagate(forward)("1")  # type: ignore[arg-type]


class Layer:
    @hotscope.trace_cache
    def build(self, size: int) -> str:
        return ""


class Settings:
    @hotscope.tracked
    def get(self, key: str) -> int:
        return 0

    @property
    @hotscope.tracked(key=tuple)
    def names(self) -> list[str]:
        return []


assert_type((Settings().get("a"), Settings().names), tuple[int, list[str]])
assert_type(hotscope.tracked(forward)(1, name=""), float)
assert_type(hotscope.trace_cache(weak=True, unhashable="call")(forward)(1), float)
assert_type(bool(hotscope.Flag("global", set_globally=True)), bool)
Settings().get(1)  # type: ignore[arg-type]
assert_type(Layer().build(1), str)
assert_type(write_dirpath(Path()), Path)
with atomic_write("out") as staging:
    assert_type(staging, str)


class Options(hotscope.Config, name="mylib"):
    verbose: bool = False
    dtype: Literal["float32", "float16"] = hotscope.option("float32", env="MYLIB_DTYPE")
    folder: Path = hotscope.option("out", convert=Path)
    wrong: int = hotscope.option("many")  # type: ignore[assignment]


options = Options()


def read_options(options: Options) -> None:
    assert_type(options.verbose, bool)
    assert_type(options.dtype, Literal["float32", "float16"])
    assert_type(options.folder, Path)
    assert_type(options.key(), hotscope.ContextKey)
    assert_type(options.scope(verbose=True)(forward)(1), float)
    assert_type(hotscope.propagate(forward, only=[options, dtype])(1), float)
    options.dtype = "int8"  # type: ignore[assignment]
    options.verbos = True  # type: ignore[attr-defined]
    print(options.verbos)  # type: ignore[attr-defined]


hotscope.KeyBuilder(options, flag)
hotscope.trace_cache(depends_on=[options])
devices.set(["cpu"])
dtype.set(16)  # type: ignore[arg-type]
