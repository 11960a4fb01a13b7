"""The papers' figures."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spamtune.scoring.matrix import Floats, HitMatrix
from spamtune.scoring.metrics import TCR_HAM_COSTS, Measures, by_week
from spamtune.study.standings import Standing, error_rates

# --- Empirical attainment functions (Yevseyeva et al., section 4.1), on a grid of error counts.


def staircases(fronts: Sequence[Floats], grid: Floats) -> Floats:
    """For each front, the fewest false negatives at each number of false positives in `grid`."""
    return np.array(
        [np.where(front[:, :1] <= grid, front[:, 1:], np.inf).min(axis=0) for front in fronts]
    )


def attainment(fronts: Sequence[Floats], grid: Floats) -> Floats:
    """The share of the fronts that do as well as each point, as FN x FP."""
    share: Floats = (staircases(fronts, grid)[:, None, :] <= grid[:, None]).mean(axis=0)
    return share


# --- The papers' figures, for one scheme's standings.

_PANEL_INCHES = 3.4
_PANELS_IN_A_ROW = 3
_MOST_GRID_LINES = 400
_MESSAGES_FOR_A_RATE = 10
_MARKERS = "osD^vP*X"


def draw(standings: Sequence[Standing], matrix: HitMatrix) -> Iterator[tuple[str, bytes]]:
    """Each plot's name and PNG. A plot with nothing to show is left out."""
    plots = _Plots(standings)
    figures = {"fronts": plots.fronts(), "tcr": plots.cost_ratios(), "weeks": plots.weeks(matrix)}
    if plots.with_fronts:
        figures |= {"surfaces": plots.surfaces(), "attainment": plots.attainment()}
    if len(plots.with_fronts) > 1:
        figures["differences"] = plots.differences()
    for name, figure in figures.items():
        if figure:
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=90, metadata={"Software": None})
            yield name, image.getvalue()


class _Plots:
    def __init__(self, standings: Sequence[Standing]) -> None:
        self.standings = standings
        self.with_fronts = [standing for standing in standings if standing.has_fronts]
        palette = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))]
        self.styles = {
            standing.name: {"color": palette[n % len(palette)], "label": _literal(standing.name)}
            for n, standing in enumerate(standings)
        }
        # The attainment plots look at the bend of the fronts.
        bends = [run.front.sum(axis=1).min() for s in self.with_fronts for run in s.runs]
        self.window = int(max(5, 1.5 * max(bends, default=0)))
        self.grid = np.arange(0, self.window + 1, 1 + self.window // _MOST_GRID_LINES, dtype=float)

    def fronts(self) -> Figure:
        figure, (axes,) = _panels(1, width=2)
        for standing in self.with_fronts:
            middle = standing.values("hypervolume").argsort()[len(standing.runs) // 2]
            points = standing.runs[middle].front.T
            axes.step(*points, where="post", marker=".", **self.styles[standing.name])
        self._single_points(axes)
        axes.set_title("Errors of each run")
        if self.with_fronts:  # which have long tails
            axes.set(title="The median run's front, and each single result", xscale="symlog")
        axes.set(xlim=(-0.3, None), ylim=(0, None))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        _name_errors(axes)
        figure.legend(loc="outside right upper")
        return figure

    def surfaces(self) -> Figure:
        figure, panels = _panels(len(self.with_fronts))
        for axes, standing in zip(panels, self.with_fronts, strict=True):
            self._surfaces(axes, standing)
            self._single_points(axes)
            self._frame(axes, standing.name)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
        return figure

    def attainment(self) -> Figure:
        figure, panels = _panels(len(self.with_fronts))
        for axes, standing in zip(panels, self.with_fronts, strict=True):
            shades = self._shade(axes, self._attained(standing), "Blues", 0)
            self._surfaces(axes, standing)
            self._frame(axes, standing.name)
        figure.colorbar(shades, ax=panels, label="Share of runs that do as well")
        return figure

    def differences(self) -> Figure:
        """The contender with the most hypervolume against each of the others."""
        best, *others = sorted(self.with_fronts, key=lambda s: -s.mean("hypervolume"))
        figure, panels = _panels(len(others))
        for axes, other in zip(panels, others, strict=True):
            shades = self._shade(axes, self._attained(best) - self._attained(other), "RdBu", -1)
            self._frame(axes, f"{best.name} (blue) or {other.name} (red)")
        figure.colorbar(shades, ax=panels, label="Difference in attainment")
        return figure

    def cost_ratios(self) -> Figure:
        figure, panels = _panels(len(TCR_HAM_COSTS), height=0.35 + 0.08 * len(self.standings))
        places = range(len(self.standings))
        for axes, cost in zip(panels, TCR_HAM_COSTS, strict=True):
            ratios = [standing.total_cost_ratio(cost) for standing in self.standings]
            colours = [style["color"] for style in self.styles.values()]
            bars = axes.barh(places, [ratio or 0 for ratio in ratios], color=colours)
            axes.bar_label(bars, [f" {r:.3g}" if r is not None else " no errors" for r in ratios])
            axes.set(title=f"TCR at {cost}", yticks=[], xmargin=0.25, xlim=(0, None))
            axes.invert_yaxis()
        panels[0].set_yticks(places, [style["label"] for style in self.styles.values()])
        return figure

    def weeks(self, matrix: HitMatrix) -> Figure | None:
        judged = self.standings[0].share_judged
        weeks = {week: rows for week, rows in by_week(matrix).items() if judged[rows].any()}
        if not weeks:
            return None
        figure = Figure((2.6 * _PANEL_INCHES, 1.3 * _PANEL_INCHES), layout="constrained")
        panels = figure.subplots(2, sharex=True)
        days = np.array(list(weeks), dtype="datetime64[D]")
        for standing in self.standings:
            rates = error_rates(standing, weeks).values()
            for axes, label in zip(panels, ("ham", "spam"), strict=True):
                percent = _weekly_percent(rates, label)
                axes.plot(days, percent, marker=".", linewidth=1, **self.styles[standing.name])
                axes.set_ylabel(f"{label.capitalize()} error, %")
        panels[0].set_title("Errors by week of delivery")
        panels[1].tick_params(axis="x", labelrotation=30)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
        return figure

    def _single_points(self, axes: Axes) -> None:
        singles = (standing for standing in self.standings if not standing.has_fronts)
        for number, standing in enumerate(singles):
            points = np.concatenate([run.front for run in standing.runs]).T
            marker = _MARKERS[number % len(_MARKERS)]
            axes.plot(*points, marker, markersize=5, alpha=0.8, **self.styles[standing.name])

    def _surfaces(self, axes: Axes, standing: Standing) -> None:
        steps = np.sort(staircases([run.front for run in standing.runs], self.grid), axis=0)
        for label, run, dashes in (
            ("best", 0, "-"),
            ("median", (len(steps) - 1) // 2, "--"),
            ("worst", -1, ":"),
        ):
            heights = np.minimum(steps[run], 2 * self.window)
            axes.step(self.grid, heights, dashes, where="post", color="black", lw=1, label=label)

    def _attained(self, standing: Standing) -> Floats:
        return attainment([run.front for run in standing.runs], self.grid)

    def _shade(self, axes: Axes, values: Floats, colours: str, lowest: float) -> Any:
        edges = np.append(self.grid, self.window + 1)
        return axes.pcolormesh(edges, edges, values, cmap=colours, vmin=lowest, vmax=1)

    def _frame(self, axes: Axes, title: str) -> None:
        limits = (-0.02 * self.window, self.window)
        axes.set(title=_literal(title), xlim=limits, ylim=limits)
        _name_errors(axes)


def _weekly_percent(weeks: Iterable[Measures], label: str) -> Floats:
    """A gap for a week with unusually little mail, where one error would dwarf all the rest."""
    counts, rates = np.array([(w[label], w[f"{label}_error"]) for w in weeks], dtype=float).T
    enough = min(_MESSAGES_FOR_A_RATE, counts.mean())
    return np.where(counts >= enough, 100 * rates, np.nan)


def _panels(count: int, *, width: float = 1, height: float = 1) -> tuple[Figure, list[Axes]]:
    columns = min(count, _PANELS_IN_A_ROW)
    rows = -(-count // columns)
    size = ((columns * width + 0.4) * _PANEL_INCHES, rows * height * _PANEL_INCHES)
    figure = Figure(size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def _name_errors(axes: Axes) -> None:
    axes.set(xlabel="Good mail lost (FP)", ylabel="Spam missed (FN)")


def _literal(text: str) -> str:
    """Matplotlib reads $...$ as a formula, and hides a label that starts with _."""
    return text.replace("$", r"\$").lstrip("_")
