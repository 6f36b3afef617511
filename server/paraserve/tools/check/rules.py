"""Puts into words which sizes of one dimension work."""

from collections.abc import Mapping

_LARGEST_PERIOD = 256
_MAX_LISTED = 8


def describe(results: Mapping[int, bool]) -> str:
    """`results` says, for each size tried, whether it works. At least one does."""
    good = sorted(size for size, works in results.items() if works)
    inside = {size: works for size, works in results.items() if good[0] <= size <= good[-1]}
    if all(inside.values()):
        if len(good) == 1:
            return f"only {good[0]}"
        if good[-1] == max(results):
            return f"at least {good[0]}"
        return f"at most {good[-1]}" if good[0] == min(results) else f"{good[0]} to {good[-1]}"
    later = {size: works for size, works in results.items() if size >= good[0]}
    for period in range(2, min(_LARGEST_PERIOD, (max(results) - min(results)) // 2) + 1):
        remainders = {size % period for size in good}
        if all(works == (size % period in remainders) for size, works in later.items()):
            return _periodic(period, remainders)
    return "sizes such as " + ", ".join(map(str, good[:_MAX_LISTED]))


def _periodic(period: int, remainders: set[int]) -> str:
    multiples = f"multiples of {period}"
    if remainders == {0}:
        return multiples
    # Strided layers round, so a run of sizes around each multiple is common.
    for offsets in (remainders, {each - period if each else 0 for each in remainders}):
        if 0 in offsets and max(offsets) - min(offsets) == len(offsets) - 1:
            side = "more" if max(offsets) else "less"
            return f"{multiples}, or up to {len(offsets) - 1} {side}"
    return f"{multiples} plus {' or '.join(map(str, sorted(remainders)))}"
