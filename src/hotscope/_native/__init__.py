"""The Cython core. `hotscope._pure` is its twin, and documents what each name does."""
