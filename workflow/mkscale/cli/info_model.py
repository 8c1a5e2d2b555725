"""What `mkscale info` says of a saved model."""

from pathlib import Path

from mkscale.cli.model_words import score_lines, settings_of
from mkscale.cli.outputs import say
from mkscale.data.ordering import some
from mkscale.model.accuracy import weakness
from mkscale.model.property_model import load_model

_READING_OPTIONS = ("key", "tile", "threshold", "dtype", "outside", "grains")


def describe_model(path: Path) -> None:
    model = load_model(path)
    training = model.training_
    words = settings_of(model)
    if model.features == "two_point":
        window = "the whole grid, " if model.cutoff is None else ""
        words += f"; {window}{'periodic' if model.periodic else 'not periodic'}"
    say("Model", f"{words}; by mkscale {training['mkscale']}")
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
    ranges = ["{:.4g} to {:.4g}".format(*scores["range"]) for scores in training["scores"]]
    table = f" in {training['targets']}" if "targets" in training else ""
    named = (
        f"'{one['name']}'{table}, {text}"
        for one, text in zip(training["scores"], ranges, strict=True)
    )
    say("Targets", "; ".join(named))
    if "held_out" not in training:
        say("Held out", "no score, since it was fitted in Python, on all of its samples")
    for line in score_lines(training["scores"]):
        say(*line)
    if problem := weakness(training["scores"]):
        say("Warning", problem)
