"""The settings that define a model, and the registries of its features and regressors.

Planning a study and `--help` load this module, so it imports nothing heavy, not even NumPy.
"""

import math
from dataclasses import dataclass, fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mkscale.options import BOOLEAN, Kind, OptionError, Options, one_of, option, parse_wholes, whole
from mkscale.physics.properties import BOUNDARIES

if TYPE_CHECKING:
    from mkscale.model.regression import Regressor

# A polynomial with more terms than samples is only warned of, up to this many.
MOST_SURPLUS_TERMS = 20_000
MOST_ANCHORS = 2000  # With more samples than this, a Gaussian process is sparse.
# A PCA starts from a sketch. Up to GRAM_COLUMNS travel as their Gram matrix, and more as rows.
GRAM_COLUMNS, LEAST_COLUMNS, _MOST_SKETCH_BYTES = 1024, 256, 2**26
# Up to here, a float32 transform is off by far less than half a pair, so rounding is exact.
FLOAT32_VOXELS = 2**18
# The arguments of `PropertyModel` that say how to compute, and name no model.
SOLVING = ("tol", "max_iter", "random_state", "memory_limit", "device")
_MOST_STEPS = 12  # Rounding grows with each step, and first shows in very dilute samples.


class RegressorEntry(NamedTuple):
    """What can be known of a regressor without importing it."""

    path: str  # of its class, within this package
    settings: tuple[str, ...] = ()  # those that it uses and another regressor may not

    def load(self) -> "type[Regressor]":
        return resolve_name(f"mkscale.model.{self.path.replace('.', ':')}")


# Where several do equally well, the search takes the earliest.
REGRESSORS = {
    "polynomial": RegressorEntry("polynomial.Polynomial", ("degree", "n_components")),
    "gp": RegressorEntry("gaussian_process.GaussianProcess"),
}
# The arguments of `PropertyModel` that each kind of features uses.
FEATURES = {
    "two_point": ("correlations", "periodic", "cutoff", "tol", "max_iter", "n_components"),
    "response": ("steps", "boundary"),
}


def response_features(steps: int) -> int:
    """Count the response features of one phase of a 3-D sample."""
    # The fraction, 21 moments and 3 sizes; and for each axis and their mean, what the steps give.
    return 25 + 4 * (2 * steps + 3)


def sketch_width(
    width: int, long_waves: int, samples: int, workers: int = 1, memory_limit: int | None = None
) -> int:
    """Count the columns that a PCA's sketch takes from features of this `width`."""
    wanted = min(max(long_waves, min(GRAM_COLUMNS, width // 8), LEAST_COLUMNS), width)
    # Joining the rows holds them up to five times, so they get a hundredth of the limit.
    room = 0.01 * (memory_limit or math.inf) / (4 * samples)
    # For a Gram matrix, each worker holds only its own rows. Otherwise one takes them all.
    as_gram = min(GRAM_COLUMNS, samples - 1, room * workers)
    as_rows = min(_MOST_SKETCH_BYTES / (4 * samples), room)
    return int(max(1, min(wanted, max(as_gram, as_rows))))


def _check_pairs(value: Any) -> tuple[tuple[int, int], ...]:
    index = whole(0).check
    try:
        pairs = tuple((index(a), index(b)) for a, b in value)
    except (TypeError, ValueError):
        pairs = ()
    if not pairs:
        raise ValueError(
            f"must list pairs of phase indices, such as [(0, 0), (0, 1)], not {value!r}"
        )
    return pairs


@dataclass(frozen=True)
class ModelSpec(Options):
    """What a model is, for `PropertyModel`, `mkscale fit` and the `model` of a study's config."""

    n_components: int = option(3, whole(1), "how many components the regressor gets")
    degree: int = option(4, whole(0), "the total degree of the polynomial")
    features: str = option(
        "two_point",
        one_of(*FEATURES),
        "two-point statistics, or features that see what is connected",
    )
    regressor: str = option(
        "polynomial", one_of(*REGRESSORS), "a polynomial, or a Gaussian process"
    )
    logarithm: bool = option(False, BOOLEAN, "fit the polynomial to the targets' logarithm")
    steps: int = option(3, whole(1), "the Lanczos steps of the response features")
    boundary: str = option(
        "auto", one_of(*BOUNDARIES), "the boundary under which response features are solved"
    )
    correlations: tuple[tuple[int, int], ...] = option(
        ((0, 0),),
        Kind(_check_pairs, lambda text: list(map(parse_wholes, text.split())), "A,B"),
        "pairs of phase indices, such as 0,0 0,1",
    )
    periodic: bool = option(True, BOOLEAN, "whether pairs wrap around a sample's faces")
    cutoff: int | None = option(None, whole(0), "the largest shift of the two-point statistics")

    @classmethod
    def checked(cls, **arguments: Any) -> Self:
        """Check a Python call's arguments, in which None does not stand for the default."""
        for field in fields(cls):
            if field.default is not None and arguments.get(field.name, field.default) is None:
                raise OptionError(field.name, f"cannot be None. Its default is {field.default}")
        return cls.of(arguments)

    @classmethod
    def of_used(cls, given: dict[str, Any]) -> Self:
        """Check only the settings that these features and this regressor use."""
        unused = cls.of({name: given.get(name) for name in ("features", "regressor")}).unused
        return cls.of({name: given[name] for name in given if name not in unused})

    def check(self) -> None:
        if self.steps > _MOST_STEPS:
            raise OptionError("steps", f"can be at most {_MOST_STEPS}, not {self.steps}")

    @property
    def changed(self) -> list[str]:
        """The names of the settings that are not at their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    @property
    def unused(self) -> list[str]:
        """The names of the settings that have no effect with these features and this regressor."""
        used = {*FEATURES[self.features], *REGRESSORS[self.regressor].settings}
        listed = [*FEATURES.values(), *(entry.settings for entry in REGRESSORS.values())]
        return list(dict.fromkeys(name for names in listed for name in names if name not in used))

    @property
    def has_pca(self) -> bool:
        return self.features == "two_point"

    @property
    def terms(self) -> int:
        """The number of a polynomial's coefficients, or 0 for a regressor without a degree."""
        return self.terms_with(0)

    def terms_with(self, further: int) -> int:
        """Count the `terms` if there are that many further inputs."""
        if "degree" in self.unused:
            return 0
        return math.comb(self.n_components + further + self.degree, self.degree)

    def terms_in_words(self, further: int) -> str:
        what = f"{self.n_components} components{' and the inputs' if further else ''}"
        return f"{what} at degree {self.degree} make {self.terms_with(further)} terms"

    @property
    def regressor_class(self) -> "type[Regressor]":
        return REGRESSORS[self.regressor].load()

    def in_words(self, *, with_pairs: bool = True) -> str:
        """Describe the model as the commands print it."""
        parts = [] if self.has_pca else ["response features"]
        if "n_components" not in self.unused:
            parts.append(f"{self.n_components} component{'s' if self.n_components > 1 else ''}")
        parts.append(self.regressor_class.in_words(self))
        if self.has_pca and self.cutoff is not None:
            parts.append(f"cutoff {self.cutoff}")
        if self.has_pca and with_pairs:
            parts.append("correlations " + " ".join(f"{a},{b}" for a, b in self.correlations))
        return ", ".join(parts)
