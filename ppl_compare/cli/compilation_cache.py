"""The persistent cache of compiled programs that commands share."""

import os
from functools import cache, wraps
from pathlib import Path

CACHE_BYTES = 200_000_000


def configure_compilation_cache() -> None:
    """Use the user's cache directory, unless it is read-only or JAX has one. Call before importing JAX."""
    from platformdirs import user_cache_path

    directory = user_cache_path("ppl_compare") / "jax"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(directory, os.W_OK) and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.03")


@cache
def enable_cache_repair() -> None:
    """Treat an entry that cannot be decoded as a miss, and delete it so that it is written again.

    JAX writes entries in place, so a kill can truncate one, and it never replaces an existing entry.
    It has no public hook for this. Verifying every entry at startup would decompress the whole cache.
    """
    import jax
    from jax._src import compilation_cache

    read_entry = compilation_cache.get_executable_and_time

    @wraps(read_entry)
    def read_or_delete_entry(cache_key: str, *args: object, **kwargs: object) -> object:
        try:
            return read_entry(cache_key, *args, **kwargs)  # type: ignore[arg-type]
        except OSError:  # a lock timeout or a permission error says nothing about the entry
            raise
        except Exception:
            Path(jax.config.jax_compilation_cache_dir, f"{cache_key}-cache").unlink(missing_ok=True)
            return None, None

    compilation_cache.get_executable_and_time = read_or_delete_entry  # type: ignore[assignment]
