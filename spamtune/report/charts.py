"""The geometry of the page's charts. The template draws it as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from spamtune.analyse.scores import Slice
from spamtune.model import Errors
from spamtune.scoring.matrix import Floats, HeldOut, Ints, Mask

WIDTH, HEIGHT = 440, 280
LEFT, RIGHT, TOP, BOTTOM = 50, 428, 22, 238
MOST_WEEKS = 104
_BINS = 50
_CURVE_POINTS = 120
_TICK_GAP = 20
_LETTER, _LINE = 7, 13  # the room that a label takes

Tick = tuple[float, str]


@dataclass(frozen=True)
class CountAxis:
    """Logarithmic, with room for zero: one lost message must show beside a thousand."""

    most: float
    start: float
    end: float

    def __call__(self, count: float) -> float:
        share = math.log1p(count) / math.log1p(max(self.most, 1))
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[Tick]:
        """Powers of ten, and their threefolds where there is room."""
        counts = [0]
        for count in (*(10**power for power in range(8)), *(3 * 10**power for power in range(8))):
            if count <= self.most and all(abs(self(count) - self(n)) > _TICK_GAP for n in counts):
                counts.append(count)
        return [(self(n), _tick_text(n)) for n in counts]


@dataclass(frozen=True)
class LinearAxis(CountAxis):
    def __call__(self, count: float) -> float:
        return round(self.start + count / self.most * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[Tick]:
        steps = (digit * 10**power for power in range(8) for digit in (1, 2, 5))
        step = next(step for step in steps if self.most / step < 7)
        return [(self(n), _tick_text(n)) for n in range(0, int(self.most) + 1, step)]


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    style: str
    title: str


@dataclass(frozen=True)
class Dot:
    """A result on the trade-off chart, and where its label starts."""

    style: str
    label: str
    errors: Errors
    x: float
    y: float
    label_x: float
    label_y: float


@dataclass(frozen=True)
class TradeOff:
    x: CountAxis  # good mail lost
    y: CountAxis  # spam missed
    live: str  # polyline points
    proposed: str
    dots: list[Dot]


@dataclass(frozen=True)
class Bars:
    """Spam above the middle line and good mail below it."""

    up: CountAxis
    down: CountAxis
    ticks: list[Tick]
    bars: list[Bar]
    line: float | None = None  # the threshold


def trade_off(judged: HeldOut, marks: Sequence[tuple[str, str, Errors]]) -> TradeOff:
    """Each set of scores at every threshold, with a dot for each style, label and result."""
    marked = [errors for _, _, errors in marks]
    ham = int((~judged.is_spam).sum())
    lost = min(ham, max(10, ham // 30, *(3 * errors.false_positives for errors in marked)))
    sides = judged.margins("live"), judged.margins("proposed")
    curves = [_curve(judged.is_spam, margins, lost) for margins in sides]
    missed = max(10, *(1.5 * errors.false_negatives for errors in marked))
    x, y = CountAxis(lost, LEFT + 10, RIGHT), LinearAxis(missed, BOTTOM - 4, TOP - 10)
    live, proposed = (" ".join(f"{x(a)},{y(b)}" for a, b in curve) for curve in curves)
    return TradeOff(x, y, live, proposed, _dots(marks, x, y))


def _dots(marks: Sequence[tuple[str, str, Errors]], x: CountAxis, y: CountAxis) -> list[Dot]:
    """Each label takes the nearest place where it covers no dot and no other label."""
    centres = [(x(errors.false_positives), y(errors.false_negatives)) for _, _, errors in marks]
    taken = [(across - 6, across + 6, down + 5) for across, down in centres]  # left, right, base
    dots = []
    for (style, label, errors), (across, down) in zip(marks, centres, strict=True):
        width = _LETTER * len(label)
        places = [
            (left, down + 4 + lines * _LINE)
            for lines in (-0.6, 0.8, -1.7, 1.9, -2.8, 3, -3.9, 4.1)
            for left in (across + 9, across - 9 - width)
        ]
        free = (
            (left, base)
            for left, base in places
            if LEFT <= left <= WIDTH - width
            and TOP <= base <= BOTTOM
            and not any(
                a < left + width and left < b and abs(base - c) < _LINE for a, b, c in taken
            )
        )
        left, base = next(free, places[0])
        taken.append((left, left + width, base))
        dots.append(Dot(style, label, errors, across, down, round(left, 1), round(base, 1)))
    return dots


def _curve(is_spam: Mask, totals: Floats, most_lost: int) -> list[tuple[int, int]]:
    """The least spam missed for each number of good messages lost, as the corners of steps."""
    ham, spam = np.append(np.sort(totals[~is_spam])[::-1], -np.inf), np.sort(totals[is_spam])
    lost = np.unique(np.geomspace(1, most_lost + 1, _CURVE_POINTS).round().astype(int)) - 1
    missed = spam.searchsorted(ham[lost], "right")
    return list(zip(lost.repeat(2)[1:].tolist(), missed.repeat(2)[:-1].tolist(), strict=True))


def histograms(judged: HeldOut) -> tuple[Bars, Bars]:
    """Live and proposed, on the same axes. A bar ends at the threshold; the outer ones are open."""
    margins = judged.margins("live"), judged.margins("proposed")
    step = max(abs(judged.live_threshold), 1) / 10
    below = _BINS * 2 // 5
    bins = [np.clip(margin // step + below, 0, _BINS - 1).astype(int) for margin in margins]
    counts = [
        [np.bincount(each[rows], minlength=_BINS) for rows in (judged.is_spam, ~judged.is_spam)]
        for each in bins
    ]
    up, down = _mirrored_axes(np.max(counts))
    width = (RIGHT - LEFT) / _BINS

    def chart(spam: Ints, ham: Ints, threshold: float) -> Bars:
        edges = [f"{round(threshold + (at - below) * step, 2):g}" for at in range(_BINS + 1)]
        spans = [f"{edges[at]} to {edges[at + 1]}" for at in range(_BINS)]
        spans[0], spans[-1] = f"under {edges[1]}", f"{edges[-2]} or more"
        bars = []
        for at, span in enumerate(spans):
            x, is_flagged = LEFT + at * width, at >= below
            for axis, count, kind in ((up, spam[at], "spam"), (down, ham[at], "good")):
                style = f"{kind} {'right' if is_flagged == (kind == 'spam') else 'wrong'}"
                bars += _bar(axis, count, x, width, style, f"{span} points: {count:,} {kind}")
        ticks = [(LEFT + at * width, edges[at]) for at in range(0, _BINS, 10)]
        return Bars(up, down, [*ticks, (RIGHT, f"{edges[-1]}+")], bars, LEFT + below * width)

    (live_spam, live_ham), (spam, ham) = counts
    return (
        chart(live_spam, live_ham, judged.usual_threshold("live")),
        chart(spam, ham, judged.usual_threshold("proposed")),
    )


def weekly(weeks: Sequence[Slice], *, is_paired: bool) -> Bars:
    """Errors in each of `weeks`, which are in order and named by their Mondays."""
    sides = ("live", "proposed") if is_paired else ("live",)
    errors: list[list[Errors]] = [[getattr(week, side) for side in sides] for week in weeks]
    up, down = _mirrored_axes(
        max(max(e.false_positives, e.false_negatives) for pair in errors for e in pair)
    )
    slot = (RIGHT - LEFT) / len(weeks)
    width = min(slot * 0.84 / len(sides), 24)
    bars = []
    for at, (week, pair) in enumerate(zip(weeks, errors, strict=True)):
        for axis, size, kind in ((up, week.live.spam, "spam"), (down, week.live.ham, "good mail")):
            if not size:
                place = round(LEFT + at * slot, 1), min(axis.start, axis.end)
                shape = round(slot, 1), abs(axis.end - axis.start)
                bars.append(Bar(*place, *shape, "absent", f"Week of {week.name}: no {kind}"))
        for number, (side, found) in enumerate(zip(sides, pair, strict=True)):
            x = LEFT + (at + 0.5) * slot + (number - len(sides) / 2) * width
            for axis, count, what in (
                (up, found.false_negatives, "spam missed"),
                (down, found.false_positives, "good mail lost"),
            ):
                bars += _bar(axis, count, x, width, side, f"Week of {week.name}: {count:,} {what}")
    every = math.ceil(len(weeks) / 4)
    ticks = [
        (LEFT + (at + 0.5) * slot, f"{date.fromisoformat(weeks[at].name):%-d %b %y}")
        for at in range(every // 2, len(weeks) - every // 3, every)
    ]
    return Bars(up, down, ticks, bars)


def _tick_text(count: int) -> str:
    return f"{count / 1000:g}k" if count >= 1000 else str(count)


def _mirrored_axes(most: float) -> tuple[CountAxis, CountAxis]:
    middle, most = (TOP + BOTTOM) / 2, max(most * 1.2, 3)
    return CountAxis(most, middle, TOP), CountAxis(most, middle, BOTTOM)


def _bar(axis: CountAxis, count: int, x: float, width: float, style: str, title: str) -> list[Bar]:
    top, bottom = sorted((axis(0), axis(count)))
    size = round(width * 0.88, 1), round(bottom - top, 1)
    return [Bar(round(x + width * 0.06, 1), top, *size, style, title)] if count else []
