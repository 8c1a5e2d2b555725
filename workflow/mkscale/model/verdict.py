"""A fitted model in words, alike in the terminal, on its page and in a notebook.

`training` is a model's `training_`, and `scores` one target's entry of `training["scores"]`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mkscale.model.regression import USUAL_LEVEL

Line = tuple[str, str]  # a label, and its text
Scores = Mapping[str, Any]

_GOOD_R2, _FAIR_R2 = 0.9, 0.5
_LEAST_SHOWN = 0.02  # importance


def judged(scores: Scores) -> tuple[Scores, Scores]:
    """Return the model's accuracy and the baseline's, on the samples that have the verdict."""
    if "held_out" in scores:
        return scores["held_out"], scores["volume_fraction_alone"]
    return scores["cross_validated"], scores["cross_validated_baseline"]


def baseline_name(training: Scores) -> str:
    return f"the volume fraction{' and the inputs' if training.get('inputs') else ''} alone"


def _r2(scores: Scores) -> float:
    ours = judged(scores)[0]
    return float(ours.get("log_r2", ours["r2"]) or 0)


def _is_useless(scores: Scores) -> bool:
    return _r2(scores) <= 0 and scores["standing"] != "better"


def headline(scores: Scores) -> str:
    """Say in a few words whether the model is worth using."""
    r2 = _r2(scores)
    if _is_useless(scores):
        return "Do not use this model: it predicts no better than the mean."
    if scores["standing"] == "unclear":
        return "It is too early to tell whether the model is worth using."
    if scores["standing"] == "no better":
        return "The model adds nothing to a simple curve."
    if r2 < _FAIR_R2:
        return "The model explains only a little."
    return "The model predicts well." if r2 >= _GOOD_R2 else "The model gives rough predictions."


def expected_error(scores: Scores) -> str:
    """Say how far off predictions are, and how sure that is."""
    ours = judged(scores)[0]
    text = f"It is off by {ours['mae']:.3g} on average"
    if (share := ours.get("relative_mae")) is not None:
        text += f", or {percent(share)} of the mean"
    if "mae_range" in ours:
        text += "; on new samples like these, expect {:.3g} to {:.3g}".format(*ours["mae_range"])
    return f"{text}."


def standing(scores: Scores, training: Scores) -> str:
    """Say whether the model beats the baseline, with the errors that decide it."""
    (ours, theirs), name = judged(scores), baseline_name(training)
    errors = f"an error of {ours['mae']:.3g} against {theirs['mae']:.3g}"
    if "factor" in ours:
        errors = f"an error of a factor of {ours['factor']:.3g} against {theirs['factor']:.3g}"
    if scores["standing"] == "unclear":
        return (
            f"The model may be no better than {name}: {training['samples']:,} samples cannot tell "
            f"them apart, with {errors}. About {scores['needed']:,} could."
        )
    return f"The model is {scores['standing']} than {name}, with {errors}."


def weakness(training: Scores) -> str | None:
    """Return a warning unless, for every target, the model is better than its baseline."""
    targets = training["scores"]
    weak = [one for one in targets if one.get("standing", "better") != "better"]
    if not weak:
        return None
    text = standing(weak[0], training)
    if _is_useless(weak[0]):
        text += f" {headline(weak[0])}"
    if len(targets) == 1:
        return text
    others = ", ".join(f"'{one['name']}'" for one in weak[1:])
    text = f"For '{weak[0]['name']}': {text}"
    return f"{text} Nor is it known to be better for {others}." if others else text


def in_words(accuracy: Scores, about: str) -> str:
    """Spell out R², and the MAE with any range. `about` says what was scored."""
    text = f"R² {r2_in_words(accuracy['r2'])}, MAE {accuracy['mae']:.4g} {about}"
    if "mae_range" in accuracy:
        text += " (likely {:.3g} to {:.3g})".format(*accuracy["mae_range"])
    return text


def error_lines(accuracy: Scores, level: float) -> Iterator[Line]:
    """Yield lines on the relative error, the intervals and the logarithms, as far as known."""
    parts = []
    if (share := accuracy.get("relative_mae")) is not None:
        parts.append(f"The MAE is {percent(share)} of the mean.")
    if (held := accuracy.get("coverage")) is not None:
        count = f"{round(held * accuracy['samples']):,} of {accuracy['samples']:,}"
        parts.append(f"The {100 * level:g} % intervals hold {count} samples.")
    if parts:
        yield "", " ".join(parts)
    if "factor" in accuracy:
        yield "", on_log_scale(accuracy)


def on_log_scale(accuracy: Scores) -> str:
    return (
        f"On a logarithmic scale, R² is {r2_in_words(accuracy['log_r2'])}, and the typical error "
        f"is a factor of {accuracy['factor']:.3g}."
    )


def score_lines(training: Scores, importances: Sequence[Scores] = ()) -> Iterator[Line]:
    """Yield the lines that report each target's scores, verdict and any importances."""
    for index, scores in enumerate(training["scores"]):
        if len(training["scores"]) > 1:
            yield "Target", f"'{scores['name']}'"
        if held_out := scores.get("held_out"):
            yield "Held out", in_words(held_out, f"on {held_out['samples']:,} samples")
            yield from error_lines(held_out, USUAL_LEVEL)
        if folds := scores.get("cross_validated"):
            yield "Folds", in_words(folds, f"in cross-validation of {folds['samples']:,}")
        if "standing" in scores:
            yield "Baseline", in_words(judged(scores)[1], f"from {baseline_name(training)}")
            yield "Verdict", f"{headline(scores)} {standing(scores, training)}"
        if importances and _r2(scores) > 0:  # Those of a useless model would only mislead.
            shares = importances[index].items()
            shown = [
                f"{100 * share:.0f} % {name}" for name, share in shares if share >= _LEAST_SHOWN
            ]
            yield "Matters", ", ".join(shown)


def r2_in_words(r2: float | None) -> str:
    return "undefined" if r2 is None else format(r2, ".4f" if r2 > -10 else ".3g")


def percent(share: float) -> str:
    return f"{100 * share:{'.1f' if share >= 0.001 else '.2g'}} %"
