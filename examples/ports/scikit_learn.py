"""scikit-learn 1.9's `get_config`, `set_config` and `config_context`."""

import hotscope
from hotscope import option
from ports import replaces


def check_dispatch(is_enabled):
    if is_enabled:
        from sklearn.utils._array_api import _check_array_api_dispatch

        _check_array_api_dispatch(is_enabled)


class Options(hotscope.Config, name="sklearn"):
    # Any text switches this on, even "0".
    assume_finite: bool = option(False, env="SKLEARN_ASSUME_FINITE", convert=bool)
    working_memory: int = option(1024, env="SKLEARN_WORKING_MEMORY")
    print_changed_only: bool = True
    display: str = "diagram"
    pairwise_dist_chunk_size: int = option(256, env="SKLEARN_PAIRWISE_DIST_CHUNK_SIZE")
    enable_cython_pairwise_dist: bool = True
    array_api_dispatch: bool = option(False, validate=check_dispatch)
    transform_output: str = "default"
    enable_metadata_routing: bool = False
    skip_parameter_validation: bool = False
    sparse_interface: str = "spmatrix"


options = Options()


def given(values):
    """In scikit-learn, None leaves an option as it is."""
    return {name: value for name, value in values.items() if value is not None}


def set_config(*in_order, **values):
    options.update(**given(dict(zip(options.variables, in_order, strict=False))), **given(values))


def config_context(**values):
    return options.scope(**given(values))


@replaces("sklearn._config")
def _(stock):
    stock.get_config = options.as_dict
    stock.set_config = set_config
    stock.config_context = config_context
