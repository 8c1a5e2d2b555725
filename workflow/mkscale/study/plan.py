"""Which of a study's cells run on a site, and why the others do not."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from mkscale.config.study import Config
from mkscale.errors import InputError
from mkscale.study.axes import Cell, slug
from mkscale.study.cells import Request, requested_cells, why_impossible
from mkscale.study.datasets import DatasetInfo
from mkscale.study.layout import Layout
from mkscale.study.model_notes import check_terms, notes_on


class Plan:
    def __init__(
        self,
        config: Config,
        layout: Layout,
        datasets: Mapping[str, DatasetInfo],
        site: str,
        obstacle: Callable[[Cell], str | None],
    ) -> None:
        """`obstacle` says why the site cannot run a cell."""
        self.config, self.layout, self.datasets, self.site = config, layout, datasets, site
        self.requests = requested_cells(config, datasets, site)
        reasons = {
            name: why_impossible(request.cell, datasets[request.cell.dataset], config.model)
            or obstacle(request.cell)
            for name, request in self.requests.items()
        }
        self.cells = [name for name, reason in reasons.items() if not reason]
        self.skipped = {name: reason for name, reason in reasons.items() if reason}
        self._by_slug = {slug(name): info for name, info in datasets.items()}
        check_terms(config.model, self._fewest_fitted())

    def request(self, cell: str) -> Request:
        if cell in self.skipped:
            raise InputError(f"Cell {cell} is skipped: {self.skipped[cell]}.")
        if cell not in self.requests:
            raise not_in_study(f"Cell {cell}")
        return self.requests[cell]

    def dataset(self, name_in_paths: str) -> DatasetInfo:
        if name_in_paths not in self._by_slug:
            raise not_in_study(f"Dataset {name_in_paths}")
        return self._by_slug[name_in_paths]

    def warnings(self) -> Iterator[str]:
        yield from (doubt for info in self.datasets.values() for doubt in info.doubts)
        if self.site != "local" and self.config.site not in (None, self.site):
            yield f"site.yaml names the site {self.site}, so the config's site does not."
        yield from notes_on(self.config.model, self._fewest_fitted())

    def skipping(self, kept: list[str]) -> Iterator[str]:
        """A warning of the skipped cells, but for those whose earlier record is `kept`."""
        reasons = Counter(reason for name, reason in self.skipped.items() if name not in kept)
        if reasons:
            lines = [f"  {count} × {reason}" for reason, count in reasons.items()]
            yield "\n".join(
                [f"{reasons.total()} of {len(self.requests)} cells are skipped:", *lines]
            )

    def _fewest_fitted(self) -> int | None:
        cells = [self.requests[name].cell for name in self.cells]
        fitted = [cell.samples for cell in cells if self.datasets[cell.dataset].settings.target]
        return min(fitted, default=None)


def not_in_study(what: str) -> InputError:
    return InputError(f"{what} is not part of this study. A dry run (-n) lists what is.")
