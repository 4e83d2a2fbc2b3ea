"""The errors that a user is meant to read."""

import sys
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from types import FrameType


class UserError(ValueError):
    """A mistake in the input. The command line prints it and exits with status 2."""


class NotApplicable(UserError):
    """The method cannot fit this model. The message gives the reason and the remedy."""


class DamagedFileError(UserError):
    """A stored file is missing, truncated or corrupt."""


def create_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed or 'none'}.")


def _is_user_frame(frame: FrameType) -> bool:
    """Whether `frame` runs a plug-in's code, as opposed to this package's or a library's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package == "ppl_compare" or package in sys.stdlib_module_names:
        return False
    if not {"site-packages", "dist-packages"} & set(Path(str(frame.f_globals.get("__file__"))).parts):
        return "__file__" in frame.f_globals or package == "__main__"
    return frame.f_code.co_name == "fit"  # a method that is installed as a package


def format_user_traceback(error: BaseException | None) -> str:
    """The traceback of `error` or of its cause from the first frame in a user's code, or "" if none is."""
    while error is not None:
        if isinstance(error, SyntaxError) and str(error.filename).endswith(".py"):
            return "".join(traceback.format_exception(type(error), error, None))
        entry = None if isinstance(error, UserError) else error.__traceback__
        while entry and not _is_user_frame(entry.tb_frame):
            entry = entry.tb_next
        if entry:
            return "".join(traceback.format_exception(type(error), error, entry))
        error = error.__cause__
    return ""
