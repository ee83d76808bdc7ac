"""One checkpoint from many workers.

Every worker runs the same save code, because reading some variables needs them all. Only the
chief's copy is kept.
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
