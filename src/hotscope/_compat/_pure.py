"""cloudpickle names the class of a method, such as `var.get`, and so these modules."""

import importlib
import sys

for _name in ("caches", "keys", "options", "snapshots", "variables"):
    sys.modules[f"{__name__}.{_name}"] = importlib.import_module(
        f"._core.pure.{_name}", __package__
    )
