"""What only the system's C headers know."""


def number_of_renameat2() -> int | None:
    """For a C library that has no function for this call, such as musl. This core cannot tell."""
    return None
