"""CSV and its relatives. Arrow reads each block whose lines are all plain rows, and the csv module any other."""

import array
import csv
import io
import itertools
import operator
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tagc_dist.data.columns import Request
from tagc_dist.data.formats import adjacency
from tagc_dist.data.formats.dialect import MOVIELENS, SPACES, Dialect
from tagc_dist.data.formats.header import ROWS_TO_SEARCH, Layout, find_layout, is_blank, is_number
from tagc_dist.data.formats.quotes import QUOTING_HINT, StrayQuoteDetector, StrayQuoteError
from tagc_dist.data.formats.rows import TEXT, Rows, Run
from tagc_dist.data.formats.text import Block, Text

BLOCKS_AHEAD = 2
MOVIELENS_COLUMNS = ("user", "item", "rating", "timestamp")
MOVIELENS_TABS = r"\bu\.data(\.\w+)?$"  # the name that its files with tabs have


def read_delimited(text: Text, request: Request) -> Rows:
    """The wanted columns as text, so that `007` and `NA` stay what they are."""
    settings = request.settings
    if settings.format == "adjacency" or (not settings.format and adjacency.looks_like_lists(text.start, request)):
        return adjacency.read_adjacency(text, request)
    if text.start and not text.start.endswith("\n"):
        raise text.too_long(text.start)
    dialect = Dialect.of(text.start, settings)
    if dialect.separator == SPACES and not request.IS_LOG:  # one id a line
        dialect = Dialect(",", '"')
    reader = dialect.reader(io.StringIO(text.start), strict=False)
    found = [*itertools.islice(((cells, reader.line_num) for cells in reader if not is_blank(cells)), ROWS_TO_SEARCH)]
    if not found:
        return text.rows(dialect.in_words(), {})
    layout = _layout([cells for cells, _ in found], dialect, text.location, request)
    rows = text.rows(dialect.in_words(), layout.names, padded=True)
    rows.warnings = layout.warnings
    detector = None
    if not settings.quoted:
        detector = StrayQuoteDetector(text, dialect, layout, [cells for cells, _ in found[layout.first :]])
        for cells, last_line in found[: layout.first]:  # the header, and any title above it
            detector.check_record(cells, max(1, last_line - "".join(cells).count("\n")))
    above = found[layout.first - 1][1] if layout.first else 0
    blocks = text.blocks()
    first = next(blocks)
    below_the_header = Block(first.content.split("\n", above)[-1], first.lines[above:])
    return rows.filled(_runs(itertools.chain([below_the_header], blocks), text, dialect, layout, detector))


def _layout(first_rows: list[list[str]], dialect: Dialect, location: str, request: Request) -> Layout:
    cells = first_rows[0]
    is_movielens = dialect.separator == MOVIELENS or re.search(MOVIELENS_TABS, location.lower())
    if (
        is_movielens
        and request.IS_LOG
        and not request.settings.header
        and len(cells) in (3, 4)
        and all(map(is_number, cells[2:]))
    ):
        with_header = replace(request, settings=request.settings.model_copy(update={"header": True}))
        return find_layout([MOVIELENS_COLUMNS[: len(cells)]], with_header, location)._replace(first=0, cells=cells)
    return find_layout(first_rows, request, location, adjacency.HINT * (dialect.separator == SPACES))


def _runs(
    blocks: Iterator[Block], text: Text, dialect: Dialect, layout: Layout, detector: StrayQuoteDetector | None
) -> Iterator[Run]:
    with ThreadPoolExecutor(BLOCKS_AHEAD) as parsers:
        started = ((block, parsers.submit(_plain_rows, block, dialect, layout)) for block in blocks)
        parsed = _looking_ahead(started)
        for block, plain in parsed:
            yield plain.result() or _any_rows(block, (later for later, _ in parsed), text, dialect, layout, detector)


def _looking_ahead[Thing](things: Iterator[Thing]) -> Iterator[Thing]:
    waiting = deque(itertools.islice(things, BLOCKS_AHEAD))
    while waiting:
        waiting.extend(itertools.islice(things, 1))
        yield waiting.popleft()


def _plain_rows(block: Block, dialect: Dialect, layout: Layout) -> Run | None:
    """Nothing, unless each line is one row. So a stray quote cannot swallow any."""
    names = [str(position) for position in range(len(layout.cells))]
    used = list({names[position] for position in layout.positions.values()})
    texts = [names[position] for role, position in layout.positions.items() if role != "time"]  # Arrow types that one
    last_row = dialect.sign * (len(names) - 1) + "\n"  # it is lost if the block ends inside quotes
    content = (dialect.prepared(block.content) + last_row).encode(errors="surrogatepass")
    # Arrow cannot skip spaces, which matters before a quote or another space.
    padding = "  " if dialect.sign == SPACES else f"{dialect.sign} {dialect.quote}"
    if pc.match_substring_regex(pa.scalar(content, pa.binary()), re.escape(padding)).as_py():
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.sign, quote_char=dialect.quote or False, escape_char=dialect.escape or False
            ),
            pyarrow.csv.ConvertOptions(include_columns=used, column_types=dict.fromkeys(texts, TEXT)),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(block.lines) + 1 or pa.binary() in table.schema.types:
        return None
    return block.lines, {role: table[names[position]][:-1] for role, position in layout.positions.items()}


def _any_rows(
    first: Block,
    later: Iterator[Block],
    text: Text,
    dialect: Dialect,
    layout: Layout,
    detector: StrayQuoteDetector | None,
) -> Run:
    """Until a row ends with its block. Empty cells may stand, or be missing, after the last named one."""
    start = end = line = first.lines.start

    def lines_of(block: Block) -> io.StringIO:
        nonlocal end
        end = block.lines.stop
        return io.StringIO(block.content)

    reader = dialect.reader(itertools.chain.from_iterable(map(lines_of, itertools.chain([first], later))))
    used = layout.positions.values()
    wanted, found, lines = operator.itemgetter(*used, 0), [], array.array("q")
    try:
        for cells in reader:
            if detector and start + reader.line_num > line + 1:
                detector.check_record(cells, line)
            if layout.has_valid_width(cells):
                found.append(wanted(cells))
                lines.append(line)
            elif not is_blank(cells):
                shown = dialect.separator.join(cells)[:80]
                message = f"expected {layout.min_width} columns but found {len(cells)} in {shown!r}."
                if "\n" in "".join(cells):
                    raise csv.Error(message.rstrip("."))
                raise text.problem(line, message)
            if (line := start + reader.line_num) == end:
                break
    except csv.Error as error:
        message = f"{text.location}, line {line}: {error}. Is a closing quote missing? {QUOTING_HINT}"
        raise StrayQuoteError(message) from error
    return lines, {
        role: text.column([row[place] for row in found], lines) for place, role in enumerate(layout.positions)
    }
