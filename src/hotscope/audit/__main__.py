if __name__ == "__main__":
    from ._command import main as _main

    _main()
