"""Adjacency lists, as LightGCN's data has them: each line is a user, and then their items."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.columns import Request
from tagc_dist.data.formats.header import ROWS_TO_SEARCH
from tagc_dist.data.formats.rows import Rows, Run
from tagc_dist.data.formats.text import Block, Text

KIND = "adjacency lists"
HINT = " If each line is a user and then their items, set data.format=adjacency."


def looks_like_lists(start: str, request: Request) -> bool:
    """Whole numbers, in lines that differ in length and each start with another user. A table's lines never do."""
    lines = [cells for line in start.split("\n", 20 * ROWS_TO_SEARCH)[:-1] if (cells := line.split())]
    if request.settings.user is not None or not all("".join(cells).isdecimal() for cells in lines):
        return False
    return len({len(cells) for cells in lines}) > 1 and len({cells[0] for cells in lines}) == len(lines)


def read_adjacency(text: Text, request: Request) -> Rows:
    request.positions(["user", "item"], text.location)

    def run(block: Block) -> Run:
        lines = text.column(block.content.split("\n")[:-1], block.lines).chunk(0)
        lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        starts, cells = lists.offsets.to_numpy(), lists.values
        is_alone = np.diff(starts) == 1  # such a user gives a row without an item, so that it is counted
        counts = np.diff(starts) - 1 + (is_alone & pc.not_equal(cells.take(starts[:-1]), "").to_numpy(False))
        firsts = np.repeat(starts[:-1], counts)
        others = firsts + 1 + np.arange(len(firsts)) - np.repeat(counts.cumsum() - counts, counts)
        users, items = cells.take(firsts), cells.take(pa.array(others, mask=np.repeat(is_alone, counts)))
        places = np.repeat(np.array(block.lines, np.uint32), counts)
        return places, {"user": pa.chunked_array([users]), "item": pa.chunked_array([items])}

    return text.rows(KIND, {"user": "the first of a line", "item": "the others"}).filled(map(run, text.blocks()))
