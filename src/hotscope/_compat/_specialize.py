from ._compilers.specialize import _specialized, specialize
