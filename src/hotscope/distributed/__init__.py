"""Writing one checkpoint from a job of many workers.

Every worker runs the same save code, because reading a distributed variable can need all of them.
One worker, the *chief*, writes to the real path. The others write to temporary paths, and their
copies are discarded. With `atomic_write(agree=...)`, each worker can instead write a part.
"""

from ._atomic import atomic_write
from ._launchers import current_worker
from ._paths import (
    remove_temp_dir_with_filepath,
    remove_temp_dirpath,
    write_dirpath,
    write_filepath,
)
from ._worker import Worker

__all__ = [
    "Worker",
    "atomic_write",
    "current_worker",
    "remove_temp_dir_with_filepath",
    "remove_temp_dirpath",
    "write_dirpath",
    "write_filepath",
]

# So that no pickle names a private module.
for _public in (
    Worker,
    atomic_write,
    current_worker,
    remove_temp_dir_with_filepath,
    remove_temp_dirpath,
    write_dirpath,
    write_filepath,
):
    _public.__module__ = __name__
