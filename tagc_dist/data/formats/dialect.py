"""How a text file's lines divide into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tagc_dist.config import DataSettings
from tagc_dist.data import limits

SEPARATORS = ",;\t|"
SPACES, MOVIELENS = " ", "::"
STAND_IN = "\x1f"  # for a separator that is not one ASCII character
SAMPLE_LINES, SAMPLE_LINE_LENGTH = 100, 2000


class Dialect(NamedTuple):
    separator: str
    quote: str | None = None
    escape: str | None = None

    @classmethod
    def of(cls, start: str, settings: DataSettings) -> "Dialect":
        lines = [line[:SAMPLE_LINE_LENGTH] for line in start.split("\n", SAMPLE_LINES)[:SAMPLE_LINES] if line.strip()]
        sample, separator = "\n".join(lines).replace("\0", ""), settings.separator
        if separator is None and re.match(r"[\w -]+::([\w -]+(\n|$)|.+::)", sample):
            separator = MOVIELENS
        choices = [separator] if separator else [sign for sign in SEPARATORS if sign in sample] or [SPACES]
        if len(choices[0]) > 1 or choices == [SPACES]:
            return cls(choices[0], '"' if settings.quoted or sample.startswith('"') else None)
        if len(choices) == 1 and not re.search(r"""\\|^'|\t.*"|".*\t""", sample):
            return cls(choices[0], None if settings.quoted is False else '"')
        import clevercsv  # which takes a third of a second

        found = clevercsv.Sniffer().sniff(sample, choices)
        separator = found.delimiter if found and found.delimiter else max(choices, key=sample.count)
        # Only tab-separated files often have quotes that mean nothing.
        bare = separator == "\t" and '"' in sample and found and not found.quotechar
        if settings.quoted is False or (settings.quoted is None and bare):
            return cls(separator)
        quote = "'" if found and found.quotechar == "'" and '"' not in sample else '"'
        return cls(separator, quote, "\\" if found and found.escapechar == "\\" and f"\\{quote}" in sample else None)

    @property
    def sign(self) -> str:
        """The separator of `prepared` text."""
        return self.separator if len(self.separator.encode()) == 1 else STAND_IN

    def prepared(self, text: str) -> str:
        return text if self.sign == self.separator else text.replace(self.separator, self.sign)

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), limits.LONGEST_LINE))
        prepared: Iterator[str] = (
            (line.strip() + "\n" for line in lines) if self.separator == SPACES else map(self.prepared, lines)
        )
        quoting = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        options: dict[str, Any] = {"quotechar": self.quote, "escapechar": self.escape, "quoting": quoting}
        return csv.reader(prepared, delimiter=self.sign, skipinitialspace=True, strict=strict, **options)

    def in_words(self) -> str:
        return "text separated by " + {"\t": "tabs", SPACES: "spaces"}.get(self.separator, repr(self.separator))
