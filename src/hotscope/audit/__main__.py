if __name__ == "__main__":
    import sys as _sys

    # The working directory may have a json.py, say, which the audit must not take for its own.
    _path = _sys.path[:]
    del _sys.path[: not (_sys.flags.isolated or getattr(_sys.flags, "safe_path", False))]
    from ._command import main as _main

    _main(_path)
