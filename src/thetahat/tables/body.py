"""The rows of a file or a sheet made into a table, with an account of every line that is not data."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby

import numpy as np

from thetahat.errors import DataError, listing
from thetahat.findings import Finding
from thetahat.tables import totals
from thetahat.tables.cells import decimal_marks, is_number
from thetahat.tables.columns import POINT, Column, TextColumn
from thetahat.tables.layout import ReadOptions, Record, Row, find_header, first_rows, hash_labels, number_columns
from thetahat.tables.table import Table

_KEEP = "If it is data, give the option totals=False (--no-totals)."
_BLOCK = 512  # rows whose cells are kept as one text for each column, since a text for each cell takes 70 bytes


class TableBuilder:
    """Reads the rows of a text file, or of a sheet if there is no separator. `quoted`: rows begin with a quote."""

    def __init__(self, records: Iterator[Record], options: ReadOptions, separator: str = "", quoted: bool = False):
        self.separator, self.options = separator, options
        self.word = "line" if separator else "sheet row"
        self.skipped = defaultdict(list, {"skipped": list(range(1, (options.skip or 0) + 1))})
        self.doubts: list[Finding] = []
        head = first_rows(records)
        filled = [row for row in head if any(row.cells)]
        is_label = hash_labels(filled).fullmatch
        comments = [row for row in filled if row.hashed and not is_label(row.cells[0])]
        rows = [row for row in filled if not row.hashed or is_label(row.cells[0])]
        if not rows:
            raise DataError("It is empty, apart from any comments and skipped lines.")
        self.names, header, start = find_header(rows, comments, options, separator)
        self.sample = [row for row in rows if row.line >= start]
        if not self.sample:
            raise DataError(f"The table is empty: there are no rows under its header ({self.word} {header}).")
        if not options.names and self._has_row_names(quoted):
            self.names = ["", *self.names]
        width = len(self.names)
        self.numeric = [i for i in number_columns(self.sample) if i < width]
        # A sheet's own numbers show nothing of how its text is written.
        marks = decimal_marks(cell for row in self.sample for cell in row.cells if separator or "," in cell)
        self.marks = POINT if separator == "," else marks or (frozenset() if separator in (";", "") else POINT)

        self.blocks: list[list[str]] = []  # for each column, its cells with NUL between them
        self._split = cache(lambda block: [text.split("\0") for text in self.blocks[block]])
        self.lines: list[int] = []
        self.blanks: dict[int, int] = {}  # a blank row's line -> the index of the next row
        self.misfits: dict[int, Row] = {}  # index -> a row whose cells may have slipped into the wrong columns
        pending: list[str] = []  # the last block's cells, row after row
        for line, cells, hashed in chain(head, records):
            if line == header:
                continue
            if hashed and not is_label(cells[0].strip()):
                is_row = line >= start and len(cells) >= width and any(is_number(x.strip("# ")) for x in cells)
                self.skipped["commented out" if is_row else "comment"].append(line)
            elif not (cells and (cells[0].strip() or any(map(str.strip, cells)))):
                if line >= start:
                    self.blanks[line] = len(self.lines)
            elif line < start:
                self.skipped["units" if line > header > 0 else "above the table"].append(line)
            else:
                if len(pending) == _BLOCK * width:
                    self.blocks.append(["\0".join(pending[i::width]) for i in range(width)])
                    pending = []
                pending += cells if len(cells) == width else self._fit(Row.of((line, cells, hashed)))
                self.lines.append(line)
        self.blocks.append(["\0".join(pending[i::width]) for i in range(width)])
        self.columns = [self._column(i) for i in range(width)]

    def _has_row_names(self, quoted: bool) -> bool:
        """R's write.table starts each row with a name of its own, which has no header."""
        firsts = [row.cells[0] for row in self.sample if len(row.cells) == len(self.names) + 1]
        lasts = "".join(row.cells[-1] for row in self.sample)
        if len(set(firsts)) < len(self.sample) or not lasts or (self.separator == "," and not quoted):
            return False  # after an unquoted comma, the extra cell may be decimals
        if quoted or not any(map(is_number, firsts)):
            return True
        message = "The header is one name short, so the first cells (1, 2, 3 ...) are taken as R's row names."
        self.doubts.append(Finding("row_names", (), f"{message} If they are a column, give the option names."))
        return firsts == [str(i + 1) for i in range(len(firsts))]

    def _fit(self, row: Row) -> list[str]:
        """A row's cells at the header's width. It may leave off words at its end, or add empty cells."""
        if any(row.cells[len(self.names) :]) or len(row.cells) <= max(self.numeric, default=-1):
            self.misfits[len(self.lines)] = row
        return [row.cell(i) for i in range(len(self.names))]

    def _row(self, index: int) -> Row:
        cells = [texts[index % _BLOCK] for texts in self._split(index // _BLOCK)]
        return self.misfits.get(index) or Row.of((self.lines[index], cells, False))

    def _texts(self, position: int, blocks: int | None = None) -> list[str]:
        return "\0".join(block[position] for block in self.blocks[:blocks]).split("\0")[: len(self.lines)]

    def _column(self, position: int, blocks: int | None = None) -> Column:
        return TextColumn(partial(self._texts, position, blocks), self.marks, self.options.decimal)

    def _footer(self, index: int) -> totals.Footer:
        """The rows from an index on, as far as they could be statistics of those above."""
        rows = [self._row(i) for i in range(index, min(index + totals.MOST_ROWS, len(self.lines)))]
        is_apart = next(filter(None, self.blanks.values()), None) == index  # under the first blank row of the data
        return totals.Footer(rows, index, self.sample[:index], self.numeric, is_apart)

    def _drop_from(self, index: int, reason: str) -> None:
        self.skipped[reason] += self.lines[index:]
        del self.lines[index:]
        self.columns = [self._column(i) for i in range(len(self.names))]

    def _drop_totals(self) -> None:
        """Leave out the totals at the end, and refuse subtotals."""
        size = len(self.lines)
        odds = {i: self._footer(i).odds(self.columns, size - i) for i in range(max(size - totals.MOST_ROWS, 2), size)}
        possible = self.lines[next((index for index in odds if odds[index] < totals.POSSIBLE), size) :]
        if self.separator == " " and size > 1 and self._footer(size - 1).is_count():
            possible.append(self.lines[-1])
        if certain := [index for index in odds if odds[index] < totals.CERTAIN]:
            self._drop_from(certain[0], "total")
            possible = []
        for index in totals.running_sums(self._column(self.numeric[-1], 20)) if self.numeric else ():
            subtotal = self._footer(index).odds(self.columns, 1)
            if subtotal < totals.CERTAIN_SUBTOTAL:
                message = f"Its {self.word} {self.lines[index]} holds the sums of the rows above it, but more follow."
                raise DataError(f"{message} Start each subtotal with #. {_KEEP}", row=index + 1)
            if subtotal < totals.CERTAIN:
                possible.append(self.lines[index])
        if possible:
            message = f"Kept as data, but possibly a total, a mean or a count: {_ranges(self.word, set(possible))}."
            self.doubts.append(Finding("possible_total", (), f"{message} A line that begins with # is left out."))

    def _check_widths(self) -> None:
        is_exact = self.separator == " " or self.options.names  # a name that holds a space would shift the others
        if is_exact and all(len(row.cells) < len(self.names) for row in self.sample):
            self.misfits[0] = self.sample[0]
        if (index := min(self.misfits, default=len(self.lines))) < len(self.lines):
            line, cells, _ = self.misfits[index]
            advice = "It is unclear which are missing. Complete the line, keeping the separators of empty cells."
            if len(cells) > len(self.names):
                advice = "Put quotes around any cell that holds the separator, such as a number with a decimal comma."
            if index == 0:
                advice += " If the header is wrong or missing, give the option header, names or separator."
            count = f"{len(cells)} cells" if len(cells) > 1 else f"{len(cells)} cell"
            raise DataError(f"Line {line} has {count}, but the header has {len(self.names)}. {advice}", row=index + 1)

    def table(self) -> Table:
        """The table, without its footer."""
        while len(self.lines) > 1 and self._footer(len(self.lines) - 1).is_note():
            self._drop_from(len(self.lines) - 1, "note")
        if self.options.totals is not False:
            self._drop_totals()
        self._check_widths()
        lines = np.array(self.lines, dtype=np.intp)
        kept = [i for i, name in enumerate(self.names) if name or any(map(str.strip, self._texts(i)))]
        columns: list[Column] = [self.columns[i] for i in kept]
        # A sheet ends at its last cell, so a blank row at the end of a single column holds an error.
        to_end = len(kept) == 1 and not (self.separator or self.skipped["note"] or self.skipped["total"])
        blanks = {line: index for line, index in self.blanks.items() if index < len(lines) or to_end}
        if len(kept) == 1 and blanks:  # in a single column, a blank row is an empty cell
            texts = np.insert(np.array(self._texts(kept[0]), dtype=object), list(blanks.values()), "")
            columns = [TextColumn(texts.tolist(), self.marks, self.options.decimal)]
            lines, blanks = np.union1d(lines, list(blanks)), {}
        account = {why: f"{_ranges(self.word, found)} ({why})" for why, found in self.skipped.items() if found}
        if rows := [account.pop(why) for why in ("commented out", "total") if why in account]:
            advice = f" {_KEEP}" if self.skipped["total"] else ""
            self.doubts.append(Finding("skipped_rows", (), f"These rows are left out: {'; '.join(rows)}.{advice}"))
        notes = (f"Not read as data: {'; '.join(account.values())}.",) if account else ()
        names = tuple(self.names[i] or f"column {i + 1}" for i in kept)
        table = Table(names, len(lines), columns, notes=notes, doubts=tuple(self.doubts))
        return replace(table, blank_rows=tuple(blanks.values()), lines=lines, line_word=self.word)


def _ranges(word: str, lines: Collection[int]) -> str:
    """Such as "lines 1-4, 9"."""
    runs = [[line for _, line in run] for _, run in groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])]
    spans = listing(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{word}s {spans}" if len(lines) > 1 else f"{word} {spans}"
