"""Batches as Arrow. This module alone needs pyarrow, and is imported on first use."""

import sys
from collections.abc import Iterator
from typing import Any

from ._errors import EventError
from ._fields import Field
from ._native import Batch, Publisher

try:
    import pyarrow as pa
except ImportError as error:
    raise ImportError("batches need pyarrow: install it, or tamis with its `arrow` extra") from error

_CHUNK_ROWS = 16_384

_TYPES = {
    "bool": pa.bool_(),
    "i32": pa.int32(),
    "i64": pa.int64(),
    "u32": pa.uint32(),
    "u64": pa.uint64(),
    "f64": pa.float64(),
    "timestamp": pa.timestamp("ns", "UTC"),
    "string": pa.large_string(),
    "bytes": pa.large_binary(),
    "json": pa.large_string(),
} | {f"decimal({scale})": pa.decimal128(19, scale) for scale in range(19)}


def record_batch(rows: int, fields: list[tuple[str, str, bool]], buffers: list[list[bytes]]) -> Any:
    schema = pa.schema(pa.field(name, _TYPES[kind], nullable=optional) for name, kind, optional in fields)
    arrays = [
        pa.Array.from_buffers(field.type, rows, [pa.py_buffer(buffer) for buffer in column])
        for field, column in zip(schema, buffers, strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def joined(batches: list[Any]) -> Any:
    """One table, with the columns of all. Arrow would round numbers that share a name with floats."""
    kinds: dict[str, set[Any]] = {}
    for field in (field for batch in batches for field in batch.schema):
        kinds.setdefault(field.name, set()).add(field.type)
    for name, found in kinds.items():
        if len(found) > 1 and not all(map(pa.types.is_integer, found)):
            raise EventError(f"field `{name}` is of several types here, {sorted(map(str, found))}")
    tables = [pa.table(batch) for batch in batches] or [pa.table({})]
    return pa.concat_tables(tables, promote_options="permissive")


def table(data: object) -> Any:
    """The columns of a data frame or of anything that speaks Arrow. Structs become dotted names."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        # An index is data if it has a name, and otherwise only what is left of the rows' numbers.
        data = pa.Table.from_pandas(data, preserve_index=None not in data.index.names)
    columns = pa.table(data)
    while any(pa.types.is_struct(field.type) for field in columns.schema):
        columns = columns.flatten()
    return columns


def inferred(columns: Any) -> list[Field]:
    return [Field(field.name, _kind(field.name, field.type), field.nullable) for field in columns.schema]


def fitted(columns: Any, publisher: Publisher) -> Any:
    """Casts every column to its field's type, so that a misfit is found before any row is sent."""
    fields = publisher.fields
    fitting = [Field(*fields[publisher.find(name)]) for name in columns.column_names]
    arrays = [_cast(column, field) for column, field in zip(columns.columns, fitting, strict=True)]
    return pa.table(arrays, names=columns.column_names)


def batches(columns: Any, publisher: Publisher) -> Iterator[Batch]:
    positions = [publisher.find(name) for name in columns.column_names]
    for chunk in columns.to_batches(_CHUNK_ROWS):
        sources = []
        for position, column in zip(positions, chunk.columns, strict=True):
            # A slice shares its parent's buffers; this makes ones that hold only its own rows.
            buffers = pa.concat_arrays([column]).buffers()
            validity, slots, heap, *_ = [
                buffer.to_pybytes() if buffer else None for buffer in (*buffers, None)
            ]
            sources.append((position, validity, slots or b"", heap))
        yield Batch(publisher, chunk.num_rows, sources)


def _kind(name: str, of: Any) -> str:
    is_ = pa.types
    if is_.is_dictionary(of):
        return _kind(name, of.value_type)
    if is_.is_boolean(of):
        return "bool"
    if is_.is_integer(of):
        return ("i" if is_.is_signed_integer(of) else "u") + str(max(of.bit_width, 32))
    if is_.is_floating(of):
        return "f64"
    if is_.is_decimal(of):
        return f"decimal({min(max(of.scale, 0), 18)})"
    if is_.is_timestamp(of) or is_.is_date(of):
        return "timestamp"
    if of in (pa.string(), pa.large_string(), pa.string_view()):
        return "string"
    if of in (pa.binary(), pa.large_binary(), pa.binary_view()) or is_.is_fixed_size_binary(of):
        return "bytes"
    raise EventError(f"column `{name}` is of Arrow's type {of}, which no field has: cast it or drop it")


def _cast(column: Any, field: Field) -> Any:
    target = _TYPES[field.type]
    if column.null_count and not field.optional:
        raise EventError(f"field `{field.name}` needs a value, and {column.null_count} rows have none")
    if column.null_count == len(column):
        return pa.nulls(len(column), target)
    kind = _kind(field.name, column.type)
    try:
        if pa.types.is_dictionary(column.type):
            # Arrow cannot look up views, which are what polars makes its categories of.
            column = column.cast(pa.dictionary(column.type.index_type, _TYPES[kind])).cast(_TYPES[kind])
        if (kind, field.type) == ("string", "json"):
            return column.cast(target)
        if kind != field.type and not (_is_number(kind) and _is_number(field.type)):
            raise pa.ArrowInvalid(f"its type is {column.type}")
        if kind != field.type and "decimal" in kind + field.type and not pa.types.is_integer(target):
            # Arrow rounds between floats and decimals, but is exact or refuses when it reads digits.
            column = column.cast(pa.large_string())
        return column.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise EventError(f"field `{field.name}` ({field.type}) cannot hold its column: {error}") from None


def _is_number(kind: str) -> bool:
    return kind not in ("bool", "timestamp", "string", "bytes", "json")
