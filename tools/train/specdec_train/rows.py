"""The rows of a plainly saved file of prompts. Every other way of saving one is left to `specdec prompts`."""

import csv
import gzip
import io
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

_MAX_BYTES = 1 << 30
_SPACE = re.compile(r"\s*")


class UnusualError(Exception):
    """A file that could be misread here."""


def normalize(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def read_rows(path: Path, columns: Collection[str]) -> list[Any]:
    """JSON Lines, a JSON array, a table whose first line names one of `columns`, or a prompt a line; gzipped or not."""
    with path.open("rb") as file:
        data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(_MAX_BYTES + 1)
    text = re.sub(r"\r+\n|\r", "\n", data.decode(json.detect_encoding(data)))
    if len(data) > _MAX_BYTES or re.search(r"\0|\x1a|(?m:^\ufeff)|\A(```|version https://git-lfs)", text):
        raise UnusualError("it is not plain text of at most 1 GiB")
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*[{"])', text):
        return _json_rows(text.strip())
    lines = [line for line in text.split("\n") if line.strip()]
    if kind in (".csv", ".tsv") or any(_names(line.split("\t"), columns) for line in lines[:30] if "\t" in line):
        return _table(text, columns)
    cells = re.split("[,;|]", lines[0]) if lines else []
    words = all(re.fullmatch(r"[^_.?!]*|.*_id", normalize(cell)) for cell in cells)
    if len(cells) > 1 and words and _names(cells, columns):
        raise UnusualError("its first line may be a header")
    return [line.strip() for line in lines]


def _names(cells: list[str], columns: Collection[str]) -> bool:
    return any(normalize(cell.strip('" ')) in columns for cell in cells)


def _json_rows(text: str) -> list[Any]:
    decoder, at, rows = json.JSONDecoder(), 0, []
    while at < len(text):
        row, at = decoder.raw_decode(text, at)
        rows.append(row)
        at = space.end() if (space := _SPACE.match(text, at)) else at
    return rows[0] if len(rows) == 1 and isinstance(rows[0], list) else rows


def _table(text: str, columns: Collection[str]) -> list[dict[str, str]]:
    csv.field_size_limit(_MAX_BYTES)
    separator = max(",;\t|", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    header, *rows = [cells for cells in reader if "".join(cells).strip()] or [[]]
    another = header in rows or any(_names(cells, columns) for cells in rows[:4])
    if another or not _names(header, columns) or re.search("(?<!Unnamed): ", header[0]):
        raise UnusualError("its first line may not be its one header")
    if any(len(cells) != len(header) for cells in rows):
        raise UnusualError("its rows do not all have as many cells as its first line")
    table = [dict(zip(map(normalize, header), cells, strict=True)) for cells in rows]
    if any(re.match(r"""\s*\[\s*["'{]""", row.get(name, "")) for row in table for name in columns):
        raise UnusualError("a cell may hold a list")
    return table
