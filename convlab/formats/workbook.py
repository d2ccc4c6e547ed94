"""Turns the sheets of an Excel workbook (.xlsx) into the CSV text that Excel would save."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from convlab.formats import rows as files
from convlab.text.errors import ConvlabError, shown

MOST_UNPACKED_BYTES = 200_000_000
# Empty cells take no room in the file, and many cells may share one long text.
MOST_CELLS = 10_000_000
MOST_CHARACTERS = 200_000_000
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def is_format(data: bytes) -> bool:
    """Returns whether data starts like a ZIP archive, which a workbook is."""
    return data.startswith(b"PK\x03\x04")


def read(data: bytes, name: str) -> tuple[str, tuple[str, ...]]:
    """Returns the first visible sheet of rows as CSV text, and a note if there are others."""
    try:
        _refuse_large(data)
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it would lose on saving.
            warnings.simplefilter("ignore", UserWarning)
            sheets = dict(_sheets_of_rows(data))
    except ConvlabError as error:
        raise ConvlabError(f"{name}: {error}") from None
    # A damaged workbook raises whatever the ZIP reader, the XML parser or openpyxl runs into.
    except Exception:
        raise ConvlabError(
            f"{name} is a ZIP archive, but no .xlsx workbook that can be read. "
            "If it is a spreadsheet, save it as .xlsx or CSV"
        ) from None
    if not sheets:
        raise ConvlabError(f"{name} has no sheet with headings such as op, size and kernel")
    first, *others = sheets
    note = f"Read only the sheet {shown(first)}, and not {', '.join(map(shown, others))}."
    return sheets[first], (note,) if others else ()


def _refuse_large(data: bytes) -> None:
    # zipfile never unpacks more than the size that the archive states.
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise ConvlabError(f"it unpacks to more than {MOST_UNPACKED_BYTES:,} bytes, the limit")


def _sheets_of_rows(data: bytes) -> Iterator[tuple[str, str]]:
    """Yields the title and the CSV text of each visible sheet that has convlab's headings."""
    from openpyxl import load_workbook

    cells = characters = 0
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as computed,
        closing(load_workbook(io.BytesIO(data), read_only=True)) as written,
    ):
        for sheet in (sheet for sheet in computed.worksheets if sheet.sheet_state == "visible"):
            rows = []
            for row in _text_rows(sheet, written[sheet.title]):
                rows.append(row)
                cells, characters = cells + len(row) + 1, characters + sum(map(len, row))
                if cells > MOST_CELLS or characters > MOST_CHARACTERS:
                    raise _too_many_cells()
            _fill_merged_cells(rows, data, sheet)
            if files.is_csv(_csv_text(rows[: files.MOST_TITLE_LINES])):
                yield sheet.title, _csv_text(rows)


def _fill_merged_cells(rows: list[list[str]], data: bytes, sheet: Any) -> None:
    """Gives each cell of a merged range its value, which the file has only in the first."""
    from openpyxl.utils import range_boundaries

    # A sheet that is only read does not list its merged ranges.
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        ranges = _MERGED.findall(archive.read(sheet._worksheet_path))
    width, cells = max(map(len, rows), default=0), 0
    for left, top, right, bottom in (range_boundaries(one.decode()) for one in ranges):
        merged, right = rows[top - 1 : bottom], min(right, width)
        if merged and merged[0][left - 1 : left]:
            value = merged[0][left - 1]
            if (
                cells := cells + len(merged) * (width + len(value) * (right - left + 1))
            ) > MOST_CELLS:
                raise _too_many_cells()
            for row in merged:
                row += [""] * (right - len(row))
                row[left - 1 : right] = [value] * (right - left + 1)


def _text_rows(computed: Any, written: Any) -> Iterator[list[str]]:
    """Yields a sheet's rows, given the sheet with its formulas' results and with their text."""
    # Some programs state a sheet's size wrongly, which would cut rows off.
    computed.reset_dimensions()
    written.reset_dimensions()
    for cells, entries in zip(computed.rows, written.values, strict=True):
        yield list(map(_cell_text, cells, entries))


def _cell_text(cell: Any, entry: Any) -> str:
    # A formula that was never computed stays as text, since an empty cell would mean the default.
    value = entry if cell.value is None and cell.data_type == "n" else cell.value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _csv_text(rows: list[list[str]]) -> str:
    width = max(map(len, rows), default=0)
    if width * len(rows) > MOST_CELLS:
        raise _too_many_cells()
    return "".join(files.joined_cells(row + [""] * (width - len(row))) for row in rows)


def _too_many_cells() -> ConvlabError:
    return ConvlabError(
        f"it has more than {MOST_CELLS:,} cells or {MOST_CHARACTERS:,} characters, the limit"
    )
