"""Options that take a number."""

import math
from typing import Any

import click


class Number(click.FloatRange):
    """A range that also refuses `nan`, which no comparison puts outside it."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


ham_cost_option = click.option(
    "--ham-cost",
    type=Number(0.01, 10_000),
    metavar="N",
    help="How many missed spams one lost good message is worth (default: 9).",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="The same seed gives the same result."
)
