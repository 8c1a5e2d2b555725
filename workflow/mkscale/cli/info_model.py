"""What `mkscale info` says of a saved model."""

from pathlib import Path

from mkscale.cli.outputs import say
from mkscale.cli.scores import in_words, settings_of
from mkscale.data.ordering import some
from mkscale.model.property_model import load_model

_READING_OPTIONS = ("key", "tile", "threshold", "dtype", "outside", "grains")


def describe_model(path: Path) -> None:
    model = load_model(path)
    training = model.training_
    window = "the whole grid" if model.cutoff is None else f"cutoff {model.cutoff}"
    edges = "periodic" if model.periodic else "not periodic"
    say("Model", f"{settings_of(model)}; {window}, {edges}; by mkscale {training['mkscale']}")
    samples = f"{training['samples']:,} samples of {'×'.join(map(str, training['grid']))}"
    if "source" in training:
        samples += f" from {training['source']}: {some(training['names'], 3)}"
    say("Trained", samples)
    options = [
        f"{key} {training[key]}" for key in _READING_OPTIONS if training.get(key) is not None
    ]
    if training.get("inverted"):
        options.append("0 shown as white")
    if options:
        say("Read with", ", ".join(options))
    say("Spacing", str(model.spacing_ or "not stated"))
    say("Phases", some(model.phases_, 16))
    low, high = training["target_range"]
    origin = f"'{training['column']}' in {training['targets']}, " if "column" in training else ""
    say("Targets", f"{origin}{low:.4g} to {high:.4g}")
    if not (held_out := training.get("held_out")):
        say("Held out", "no score, since it was fitted in Python, on all of its samples")
        return
    say("Held out", f"{in_words(held_out)} on {held_out['samples']:,} samples")
    say("Baseline", f"{in_words(training['volume_fraction_alone'])} from the volume fraction alone")
