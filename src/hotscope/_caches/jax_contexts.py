"""Values that JAX makes part of the key of each of its caches."""

from __future__ import annotations

from typing import Any


class JaxContext:
    """One value for all threads, and one for each that overrides it unless it is `unbound`.

    Making one retraces everything once, and must not happen while another thread uses JAX.
    """

    def __init__(self, jax: Any) -> None:
        try:
            context = jax.make_user_context(None)
            self.set_for_all = context.set_global
            # The public way to override it is a `with` block, whose exits must come in order.
            self.set_here = context._obj.set_local
            self.unbound = context._obj.get_local()
        except AttributeError as error:
            raise RuntimeError(
                f"hotscope cannot key the caches of JAX {getattr(jax, '__version__', '')}, whose "
                f"user contexts differ from those of 0.10: {error}"
            ) from error
