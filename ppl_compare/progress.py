"""Progress on standard error. Nothing is shown unless a caller asks for it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_label: ContextVar[str | None] = ContextVar("label", default=None)


@contextmanager
def show_progress(label: str | None = "") -> Iterator[None]:
    """Show messages and bars, headed by `label`, within this block. None hides them."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


@contextmanager
def label_progress(label: str) -> Iterator[None]:
    with show_progress(None if _label.get() is None else label):
        yield


def log_message(message: str) -> None:
    if _label.get() is not None:
        tqdm.write(message, file=sys.stderr)


def create_bar(total: int | None, unit: str) -> tqdm:
    hidden = _label.get() is None or not sys.stderr.isatty()
    return tqdm(total=total, desc=_label.get(), unit=f" {unit}", leave=False, disable=hidden)
