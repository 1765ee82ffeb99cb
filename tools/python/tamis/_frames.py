"""Batches as pandas frames. It imports pandas and pyarrow on first use."""

from typing import Any, Literal, TypeAlias

Decimals: TypeAlias = Literal["exact", "float"]


def to_pandas(batch: Any, *, decimals: Decimals = "exact") -> Any:
    """A batch or a table as a pandas.DataFrame in which every number has a numeric type.

    decimals: "exact" gives Arrow's decimal type, and "float" rounds each to the nearest float64.
    """
    import pandas as pd
    import pyarrow as pa

    check_decimals(decimals)

    def series(field: Any, column: Any) -> Any:
        if pa.types.is_decimal(field.type):
            if decimals == "float":
                # Arrow's own cast divides, and so misses the nearest float.
                return column.cast(pa.large_string()).cast(pa.float64()).to_pandas()
            # A product has the digits of both its factors, which 128 bits would not hold.
            wide = pa.decimal256(field.type.precision, field.type.scale)
            return column.cast(wide).to_pandas(types_mapper=pd.ArrowDtype)
        if field.nullable and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            # One absent value would turn NumPy's integers into floats.
            return column.to_pandas(types_mapper=pd.ArrowDtype)
        return column.to_pandas()

    columns = zip(batch.schema, batch.columns, strict=True)
    return pd.DataFrame({field.name: series(field, column) for field, column in columns})


def check_decimals(decimals: str) -> None:
    if decimals not in ("exact", "float"):
        raise ValueError(f'`decimals` is "exact" or "float", not {decimals!r}')
