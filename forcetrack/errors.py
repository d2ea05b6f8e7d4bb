"""The kind of error that the command line prints without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in what the user gave. The message says where, what, and what would work."""


def choices(wrong: str, valid: Iterable[str]) -> str:
    """The end of a message about a wrong name."""
    names = list(dict.fromkeys(valid))
    if not names:
        return "there are none"
    folded = {name.lower(): name for name in names}
    nearest = [folded[name] for name in difflib.get_close_matches(wrong.lower(), folded, n=1)]
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"did you mean {nearest[0]!r}? Choose from {listed}" if nearest else f"choose from {listed}"
