"""Tools that tests of every layer share."""

from contextlib import contextmanager

import jax.monitoring


@contextmanager
def compilations():
    """Yield a list that gains the name of each function that XLA compiles inside the block."""
    names = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
