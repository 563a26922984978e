"""The most that a log may hold. docs/data.md states them."""

from tagc_dist.errors import TagcError

LONGEST_ID = 1024  # bytes
LONGEST_LINE = 1 << 24  # characters
LONGEST_JSON_DOCUMENT = 1 << 29  # characters. JSON Lines has no such limit.
MOST_ROWS = 2**31 - 1  # they are numbered in 32 bits
MOST_NODES = {"user": 200_000_000, "item": 50_000_000}
MOST_EXPANSION, BYTES_OF_ANY_EXPANSION = 200, 1 << 28


def check_count(count: int, most: int, things: str, source: str) -> None:
    if count > most:
        raise TagcError(f"{source} has {count:,} {things}, and the most that a run can take is {most:,}.")


def check_expansion(unpacked: int, packed: int, source: str) -> None:
    if unpacked > max(BYTES_OF_ANY_EXPANSION, MOST_EXPANSION * packed):
        raise TagcError(
            f"{source} unpacks to over {MOST_EXPANSION} times its size, which no real log does. "
            "If you trust it, unpack it yourself."
        )
