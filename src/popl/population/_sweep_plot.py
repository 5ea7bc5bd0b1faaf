"""The figure of a demand curve."""

from pathlib import Path

import numpy as np
import polars as pl

from popl.support import InputError, PathLike, atomic_output, validate_output_path

FIGURE_CREATOR = "popl sweep"


def check_plot_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"plot must be a file name that ends in .png, .svg or .pdf, not {str(path)!r}.")
    validate_output_path(path)


def save_sweep_plot(table: pl.DataFrame, product: str, attribute: str, path: PathLike) -> None:
    """Draw the result of `sweep_attribute`: a line and a band for a number, or points with error bars for levels."""
    from matplotlib import rc_context  # slow to import
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    is_number = table["value"].dtype.is_numeric()
    groups = {("",): table} if table.columns[0] == "value" else table.partition_by(table.columns[0], as_dict=True)
    with rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(7, 4.4), layout="constrained")
        axes, handles = figure.subplots(), []
        for index, rows in enumerate(groups.values()):
            rows = rows.sort("value") if is_number else rows
            shares, low, high = rows["share", "low", "high"].to_numpy().T
            offset = 0.4 * ((index + 0.5) / len(groups) - 0.5)
            positions = rows["value"].to_numpy() if is_number else np.arange(len(rows)) + offset
            handles += axes.plot(positions, shares, "o-" if is_number else "o", color=f"C{index}", markersize=4)
            if is_number:
                axes.fill_between(positions, low, high, color=f"C{index}", alpha=0.2, linewidth=0)
            else:
                axes.vlines(positions, low, high, color=f"C{index}")
                axes.set_xticks(range(len(rows)), rows["value"], rotation=30, ha="right", rotation_mode="anchor")
        if table.columns[0] != "value":
            axes.legend(handles, [name for (name,) in groups], title=table.columns[0], frameon=False)
        label = "Share" if table["low"].has_nulls() else "Share, with its 95% interval"
        axes.set(title=f"Share of {product} by {attribute}", xlabel=attribute, ylabel=label, ylim=(0, None))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        with atomic_output(path) as temporary_path:
            image_format = Path(path).suffix[1:].lower()
            figure.savefig(temporary_path, format=image_format, dpi=150, metadata={"Creator": FIGURE_CREATOR})
