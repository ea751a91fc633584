"""A table of every policy with every other, as text and as a picture."""

import io
from collections.abc import Sequence

import numpy as np

from unity_rl.reporting.plots import plain_text, short
from unity_rl.spec import Array

LABELLED_UP_TO = 14


def as_table(cells: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def matrix_text(values: Array, form: str) -> str:
    """Rows and columns are numbered from 1."""
    rows = [
        [str(number), *("." if np.isnan(own) else format(own, form) for own in row)]
        for number, row in enumerate(values, 1)
    ]
    return as_table([["", *(row[0] for row in rows)], *rows])


def matrix_picture(names: Sequence[str], values: Array, title: str, shares: bool) -> bytes:
    from matplotlib.figure import Figure

    picture, side = io.BytesIO(), min(3 + 0.4 * len(names), 16)
    with plain_text():
        figure = Figure(figsize=(side + 4, side), layout="constrained")
        axes, places = figure.add_subplot(facecolor="#e5e7eb"), range(len(names))
        image = axes.imshow(values, "RdBu", vmin=0, vmax=1) if shares else axes.imshow(values, "Blues")
        axes.set_xticks(places, [str(place + 1) for place in places])
        axes.set_yticks(places, [f"{short(name)}  {place + 1}" for place, name in enumerate(names)])
        axes.set_title(title, loc="left", fontweight="bold")
        for row, column in np.argwhere(~np.isnan(values)) if len(names) <= LABELLED_UP_TO else ():
            value, dark = values[row, column], sum(image.cmap(image.norm(values[row, column]))[:3]) < 1.5
            text = f"{value:.0%}" if shares else f"{value:.3g}"
            axes.text(column, row, text, ha="center", va="center", size=8, color="white" if dark else "black")
        figure.colorbar(image, shrink=0.7)
        figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
