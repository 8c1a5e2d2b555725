"""The designs that the options of `mkscale fit` leave open."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import product, starmap

from mkscale.compute.base import Grid
from mkscale.errors import InputError
from mkscale.model.design import FEATURES, REGRESSORS, Design
from mkscale.model.pca import in_bytes
from mkscale.model.property_model import PropertyModel

_CUTOFFS = (2, 5, 10)
_COMPONENTS, _GP_COMPONENTS, _DEGREES = (1, 2, 3, 5, 8), (1, 3, 10), (1, 2, 3, 4)
_MOST_TERMS, _MANY_SAMPLES = 130, 150


def is_classic(given: Namespace) -> bool:
    """Whether the options ask for a polynomial in PCA scores, and for no wider search."""
    is_shaped = bool(given.components or given.degree or given.cv)
    return is_shaped and given.features != "response" and given.regressor != "gp"


def designs_of(given: Namespace, grid: Grid, training: int) -> list[Design]:
    """`training` is the number of training samples."""
    _refuse_unused(given)
    if is_classic(given):
        designs = list(_classic(given, training))
    else:
        designs = list(_open(given, grid, training))
    least = min(designs, key=lambda design: (design.is_polynomial, design.terms))
    if least.is_polynomial and (least.terms > training or least.n_components >= training):
        raise InputError(
            f"{least.n_components} components at degree {least.degree} make {least.terms} terms, "
            f"but there are only {training} training samples. Lower `components` or `degree`."
        )
    return designs


def template_of(given: Namespace, phases: int) -> PropertyModel:
    """A model with the settings that all designs share."""
    if phases < 2:
        raise InputError(f"{given.source} holds only one value, so there is nothing to learn.")
    # Of two phases, either one's autocorrelation says all.
    pairs = given.correlations or [(a, a) for a in range(phases if phases > 2 else 1)]
    if (highest := max(map(max, pairs))) >= phases:
        raise InputError(
            f"`correlations` names phase {highest}, but the phases are numbered 0 to {phases - 1}."
        )
    in_bytes(given.memory_limit)  # Response features would not notice a wrong one.
    settings = {name: getattr(given, name) for name in ("periodic", "memory_limit", "device")}
    return PropertyModel(correlations=tuple(map(tuple, pairs)), **settings)


def _statistics_options(given: Namespace) -> list[str]:
    options = {
        "cutoff": given.cutoff is not None,
        "correlations": given.correlations,
        "no_periodic": not given.periodic,
    }
    return [name for name, is_given in options.items() if is_given]


def _refuse_unused(given: Namespace) -> None:
    if given.features == "response" and (unused := _statistics_options(given)):
        raise InputError(f"`{unused[0]}` is for `features` two_point, not response. Remove it.")
    if given.regressor == "gp" and given.degree:
        raise InputError("`degree` is for `regressor` polynomial, not gp. Remove it.")
    if (given.features, given.regressor) == ("response", "gp") and (given.components or given.cv):
        option = "components" if given.components else "cv"
        raise InputError(f"A Gaussian process takes all response features. Remove `{option}`.")


def _classic(given: Namespace, training: int) -> Iterator[Design]:
    components = given.components or (
        range(1, 11) if given.cv else [max(1, min(3, training // 2 - 1))]
    )
    # Few samples get a lower degree, since a fit needs well more of them than it has terms.
    affordable = [n for n in (2, 3, 4) if 2 * Design(min(components), n).terms <= training]
    degrees = given.degree or (_DEGREES if given.cv else [max(affordable, default=1)])
    for count, degree in product(sorted(set(components)), sorted(set(degrees))):
        yield Design(count, degree, cutoff=given.cutoff)


def _open(given: Namespace, grid: Grid, training: int) -> Iterator[Design]:
    is_shaped = given.components or given.degree or given.cv
    features: Sequence[str] = ["two_point"] if is_shaped or _statistics_options(given) else FEATURES
    regressors: Sequence[str] = ["polynomial"] if is_shaped else REGRESSORS
    components = given.components or (range(1, 11) if given.cv else None)
    for kind, regressor in product(
        [given.features] if given.features else features,
        [given.regressor] if given.regressor else regressors,
    ):
        if (kind, regressor) == ("response", "gp"):
            yield Design(features=kind, regressor=regressor)
            continue
        if regressor == "gp":
            # With enough samples, a Gaussian process finds by itself which scores matter.
            usual = _GP_COMPONENTS if training < _MANY_SAMPLES else _GP_COMPONENTS[-1:]
            shapes = list(map(Design, sorted(set(components or usual))))
        else:
            shapes = _polynomials(components, given.degree, training)
        # Where the regressor is our own choice, positive targets must stay positive.
        logarithm = regressor == "polynomial" and len(regressors) > 1 and not given.regressor
        for shape, cutoff in product(
            shapes, _cutoffs(given, grid) if kind == "two_point" else [None]
        ):
            yield Design(shape.n_components, shape.degree, kind, regressor, logarithm, cutoff)


def _polynomials(
    components: Sequence[int] | None, degrees: Sequence[int] | None, training: int
) -> list[Design]:
    """Of what is left open, only those that the samples can well afford, or else the smallest."""
    pairs = product(sorted(set(components or _COMPONENTS)), sorted(set(degrees or _DEGREES)))
    smallest, *others = starmap(Design, pairs)
    most = training if components and degrees else min(training // 3, _MOST_TERMS)
    return [smallest, *(design for design in others if design.terms <= most)]


def _cutoffs(given: Namespace, grid: Grid) -> list[int | None]:
    if given.cutoff is not None:
        return [given.cutoff]
    return [*(cutoff for cutoff in _CUTOFFS if 2 * cutoff + 1 < min(grid)), None]
