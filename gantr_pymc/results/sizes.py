"""The limit on arrays of draws that are handed out whole."""

import math

MOST_BYTES = 2 * 1024**3


def refuse_large(mend: str, **sizes: int) -> None:
    """Raise, before any work is done, if an array of doubles with these axes is too large."""
    if (size := 8 * math.prod(sizes.values())) > MOST_BYTES:
        shape = " x ".join(f"{count:,} {name}" for name, count in sizes.items())
        raise ValueError(
            f"{shape} would take {size / 1024**3:,.1f} GB, and the limit is "
            f"{MOST_BYTES // 1024**3} GB. {mend}"
        )
