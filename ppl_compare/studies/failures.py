"""Record one method's failure, so that the other methods can continue."""

from collections.abc import Callable, Mapping

from ppl_compare import progress
from ppl_compare.errors import NotApplicable, UserError, format_user_traceback

type Failure = dict[str, str]  # `status`, `reason`, and `traceback` if a user's code raised
type Outcome[T] = tuple[T, None] | tuple[None, Failure]


def catch_failure[T](work: Callable[..., T], *arguments: object) -> Outcome[T]:
    """The result of one method's work, or its failure."""
    try:
        return work(*arguments), None
    except NotApplicable as error:
        return None, {"status": "skipped", "reason": str(error)}
    except Exception as error:
        failure = {"status": "failed", "reason": f"{type(error).__name__}: {error}"}
        traceback = format_user_traceback(error)
        return None, failure | ({"traceback": traceback} if traceback else {})


def report_failure(label: str, failure: Failure) -> None:
    progress.log_message(f"{failure.get('traceback', '')}{label}: {failure['status']}. {failure['reason']}")


def create_failure_error(summary: str, failures: Mapping[str, Failure]) -> UserError:
    """The error for a job in which every method failed. Tracebacks are notes, which `str` omits."""
    error = UserError(
        " ".join([summary, *(f"{label}: {item['reason']}" for label, item in failures.items())])
    )
    for failure in failures.values():
        if "traceback" in failure:
            error.add_note(failure["traceback"])
    return error
