"""Which of the files' tables `table=` means, or which is the obvious one."""

import re
from collections import Counter
from pathlib import Path

from nabviz.errors import InputError
from nabviz.formats.table import Table, named_apart
from nabviz.wording import some_of


def choose(found: list[list[Table]], wanted: str | None) -> tuple[list[Table], str]:
    """From each file's tables, those to open, and a caution if whole files were passed over."""
    name = None if wanted is None else str(wanted).strip().strip("/")
    if all(table.tags for each in found for table in each):
        return _across_files([table for each in found for table in each], name)
    tables = [
        table
        for each in found
        for table in (_across_files(each, name)[0] if each[0].tags else _in_file(each, name))
    ]
    if name is None and not any(map(len, tables)) and any(any(map(len, f)) for f in found):
        others = next(each for each in found if any(map(len, each)))
        raise InputError(f"The {tables[0].name} table is empty; {_listing(others)}")
    return tables, ""


def _in_file(tables: list[Table], name: str | None) -> list[Table]:
    """One table, with its sibling channels."""
    if name is None:
        chosen = [t for t in tables if t.is_default] or [t for t in tables if len(t)] or tables[:1]
    else:
        part = re.compile(rf"(?<![^/@]){re.escape(name)}(?![^/@])", re.IGNORECASE)
        chosen = [t for t in tables if name in (t.name, t.kind)]
        chosen = chosen or [t for t in tables if part.search(t.name)]
        if not chosen:
            raise InputError(f"{tables[0].source} has no table {name!r}; {_listing(tables)}")
    if len({(t.kind or t.name, t.reader.length, t.sample_period) for t in chosen}) > 1:
        raise InputError(f"{tables[0].source} has several tables; {_listing(chosen)}")
    return chosen


def _across_files(tables: list[Table], name: str | None) -> tuple[list[Table], str]:
    """Files of records share their tables, and each may hold any of them."""
    sources = dict.fromkeys(table.source for table in tables)
    parts = set((name or "").lower().replace(" ", "").split("@")) - {""}
    every, tables = tables, named_apart(_picked(tables, parts))
    has = f"{tables[0].source} has" if len(sources) == 1 else f"These {len(sources)} files have"
    if name is None:
        chosen = [t for t in tables if t.is_default] or tables
    else:
        # A file with no record of the event type has an empty table of it.
        chosen = [t for t in tables if parts <= set(t.tags or ()) or not len(t)]
        if any(map(len, tables)) and not any(map(len, chosen)):
            raise InputError(f"{has} no table {name!r}; {_listing(_with_event_types(every))}")
    if len({table.tags for table in chosen if len(table)}) > 1:
        raise InputError(f"{has} several tables; {_listing(_with_event_types(chosen))}")
    used = {table.source for table in chosen}
    if name is not None or not (passed := [Path(s).name for s in sources if s not in used]):
        return chosen, ""
    return chosen, f"Opened {chosen[0].name}, leaving out {some_of(passed, 1)}; {_listing(tables)}"


def _picked(tables: list[Table], words: set[str]) -> list[Table]:
    """If `words` name an event type, each table that mixes types gives way to that part of it."""
    picked = []
    for table in tables:
        types = table.event_types
        names = sorted(words & set(types.names)) if types else []
        picked.append(types.table(names[0]) if types and names else table)
    return picked


def _with_event_types(tables: list[Table]) -> list[Table]:
    """All that `table=` could choose, with the event types first."""
    parts = [t.event_types.table(n) for t in tables if t.event_types for n in t.event_types.names]
    return named_apart([part for part in parts if len(part)]) + named_apart(
        list(filter(len, tables))
    )


def _listing(tables: list[Table]) -> str:
    counts: Counter[tuple[str, int]] = Counter()
    for table in tables:
        counts[table.name, table.reader.length] += len(table)
    named = [f"{name} ({count:,} × {length})" for (name, length), count in counts.items() if name]
    return f"choose with table= from {some_of(named, 12)}" if named else "it has only one"
