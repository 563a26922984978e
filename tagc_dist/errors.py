"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class TagcError(Exception):
    """Something that the user can put right. The message names the cause and, where there is one, the fix."""


class MissingColumnError(TagcError):
    """A table does not have the column that the settings name."""


class NotALogError(MissingColumnError):
    """A table has no user column or no item column."""

    def as_warning(self) -> str:
        return f"Not read: {str(self).partition('. Its columns')[0]}."


class NotFoundError(TagcError):
    """A file or folder is not there."""


class OutageError(TagcError):
    """Storage did not answer. The same request may succeed later."""


class EveryWorkerError(TagcError):
    """Raised by all workers of a run at the same point, so that none is left waiting for another."""


class StoppedError(EveryWorkerError):
    """Somebody asked the run to stop."""

    def __str__(self) -> str:
        return "Stopped. The same command resumes from the last checkpoint."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
