"""The tables of `Fit.summary`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Table = tuple[str, Sequence[str], Sequence[Sequence[Any]]]
"""A title, column names and rows."""


def parameter_table(title: str, fit: Any, names: Sequence[str] | None, num_items: int) -> Table:
    """Parameters with a value per item make the table, best first. The others stand above it."""
    labels = list(names or map(str, range(num_items)))
    columns: list[tuple[str, list]] = []
    lines, others = [title], []
    for field, value, error in zip(fit.params._fields, fit.params, fit.standard_errors, strict=True):
        value, error = np.asarray(value), np.asarray(error)
        if field == "center":
            columns.append(("rank", value.tolist()))
        elif value.ndim == 0:
            lines.append(f"{field} {value:.4g}, " + (f"standard error {error:.4g}" if error else "fixed"))
        elif value.shape == (num_items,) and field != "logits":
            columns += [(field.removesuffix("s"), value.tolist()), ("standard error", error.tolist())]
        else:
            others += _entries(field, value, error, labels)
    if not columns:
        return "\n".join(lines), ["parameter", "estimate", "standard error"], others
    lead = np.array(columns[0][1]) * (1 if columns[0][0] == "rank" else -1)
    rows = [(labels[i], *(values[i] for _, values in columns)) for i in np.argsort(lead, kind="stable")]
    if others:
        lines += ["", *format_table(["parameter", "estimate", "standard error"], others)]
    return "\n".join(lines), ["item", *(name for name, _ in columns)], rows


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    if not rows:
        return []
    cells = [header, *([f"{x:.4g}" if isinstance(x, float) else str(x) for x in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([label.ljust(first), *(x.rjust(width) for x, width in zip(rest, widths, strict=True))]).rstrip()
        for label, *rest in cells
    ]


def _entries(field: str, value: np.ndarray, error: np.ndarray, labels: Sequence[str]) -> list[tuple[str, float, float]]:
    """A matrix over pairs of items is symmetric or antisymmetric, so its upper triangle is enough."""
    if value.ndim == 1:
        return [(f"{field}[{i}]", float(value[i]), float(error[i])) for i in range(len(value))]
    pairs = np.transpose(np.triu_indices(len(value), 0 if value.diagonal().any() else 1)).tolist()
    return [(f"{field}[{labels[i]}, {labels[j]}]", float(value[i, j]), float(error[i, j])) for i, j in pairs]
