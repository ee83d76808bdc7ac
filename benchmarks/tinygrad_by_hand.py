"""The control for tinygrad's port: the same cache in the same place, with no hotscope.

It is an `lru_cache` over tinygrad's dict of programs, and both are keyed on a list of settings.
"""

import functools

from tinygrad.engine import realize

compile_the_missing = realize.lower_and_compile


@functools.lru_cache(4096)
def with_program(body, ast, key):
    return body.substitute({ast: realize.to_program_cache[key]})


def lower_and_compile(linear):
    compiled = {}
    for node in linear.toposort():
        if node.op is realize.Ops.CALL and (source := realize._get_call_to_compile(node)):
            key = realize.to_program_key(*source)
            if key not in realize.to_program_cache:
                return compile_the_missing(linear)
            body, *arguments = node.src
            compiled[node] = node.replace(src=(with_program(body, source[0], key), *arguments))
    return linear.substitute(compiled, name="cached kernels")


realize.lower_and_compile = lower_and_compile
