"""Messages that say where a fault lies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put a function, a file or a tensor in front of the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None


def cut_short(name: str, end: int, size: int) -> ValueError:
    return ValueError(
        f"tensor {name!r} ends at byte {end}, but the file has {size} bytes: it is cut short or damaged"
    )
