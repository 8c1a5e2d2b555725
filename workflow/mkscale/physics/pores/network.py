"""A network of conductances whose nodes are red or black, like the squares of a chessboard.

Links join only nodes of different colours. So the red potentials follow from the black ones, and
a solver has only half of the nodes to find.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mkscale.compute.threads import Team
from mkscale.physics.pores import strips
from mkscale.physics.pores.strips import Matrix


@dataclass(frozen=True)
class Colour:
    """The nodes of one colour."""

    links: Matrix  # the conductances to the nodes of the other colour
    compliance: np.ndarray  # 1 over all that a node conducts, to the end faces too

    def balanced(
        self, others: np.ndarray, load: np.ndarray | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The potentials at which as much leaves each node as enters it, `load` included."""
        return self.links.times(others, plus=load, scale=self.compliance, out=out)


@dataclass(frozen=True)
class Network:
    red: Colour
    black: Colour
    black_total: np.ndarray  # all that each black node conducts
    team: Team

    @cached_property
    def spare_red(self) -> np.ndarray:
        """Room for passing values, since fresh memory costs as much as a product does."""
        return np.empty(self.red.links.rows)

    def inflow(self, black: np.ndarray) -> np.ndarray:
        """The net flow into the black nodes at these potentials, once the red ones are balanced."""
        flow = self.black.links.times(self.red.balanced(black, out=self.spare_red))

        def subtract_outflow(at: slice) -> None:
            flow[at] -= self.black_total[at] * black[at]

        strips.for_strips(self.team, len(flow), subtract_outflow)
        return flow

    def descend(
        self, black: np.ndarray, residual: np.ndarray, guess: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[float]:
        """Improve `black` and its `residual` in place, and yield each fall in the dissipation.

        These are flexible conjugate gradients, since the preconditioner `guess` is not linear.
        """
        team, last = self.team, None
        while True:
            direction = guess(residual)
            if last:
                earlier, inflow, curvature = last
                strips.add(
                    team, direction, strips.dot(team, direction, inflow) / curvature, earlier
                )
            inflow = self.inflow(direction)
            if not (curvature := -strips.dot(team, direction, inflow)) > 0:
                return  # Nothing but rounding is left.
            step = strips.dot(team, direction, residual) / curvature
            strips.add(team, black, step, direction)
            strips.add(team, residual, step, inflow)
            last = direction, inflow, curvature
            yield step**2 * curvature
