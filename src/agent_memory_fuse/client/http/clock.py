"""The service's clock, as far as its replies show it."""

import time
from collections.abc import Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime

from agent_memory_fuse.client.auth.signing import MAX_SKEW


def skew_of(headers: Mapping[str, str]) -> float | None:
    """By how many seconds a reply's date is ahead of the local clock. None if it has no date."""
    try:
        if text := headers.get("x-ots-date"):
            date = datetime.fromisoformat(text)
        else:
            date = parsedate_to_datetime(headers.get("date", ""))
        return date.timestamp() - time.time() if date.tzinfo else None
    except (ValueError, OverflowError):
        return None


def least_offset(skew: float, waited: float) -> float:
    """The smallest difference between the clocks that explains a reply's skew.

    Its date is cut to whole seconds, and was set at some point in the `waited` seconds.
    """
    return max(skew, min(0, skew + waited + 1))


def skew_complaint(skew: float | None) -> str | None:
    if skew is None or abs(skew) <= MAX_SKEW:
        return None
    return (
        f"clock skew: this machine's clock is {abs(skew) / 60:.0f} minutes "
        f"{'behind' if skew > 0 else 'ahead of'} the service's; set the clock"
    )
