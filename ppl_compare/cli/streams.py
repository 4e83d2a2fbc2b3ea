"""Write to standard output and standard error in any encoding."""

import codecs
import io
import sys

ASCII_FALLBACKS = {"±": "+/-", "–": "-", "—": "-", "−": "-", "×": "x", "≥": ">=", "≤": "<="}
ERROR_HANDLER = "ppl_compare.ascii_fallback"


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    text = "".join(
        ASCII_FALLBACKS.get(character, character) for character in error.object[error.start : error.end]
    )
    return text.encode("ascii", "backslashreplace").decode(), error.end


def configure_streams() -> None:
    """Print a character that the encoding lacks as its ASCII equivalent, or as an escape sequence."""
    codecs.register_error(ERROR_HANDLER, _replace_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=ERROR_HANDLER)


def print_data(text: str) -> None:
    """Print `text` as UTF-8 to a pipe or a file, where an escape sequence would change a value."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=ERROR_HANDLER)
    sys.stdout.write(text)
