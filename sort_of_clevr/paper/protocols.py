"""The comparisons that `reproduce` runs, and how each departs from the paper's."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from keras_densenet.errors import check_choice, check_integer
from sort_of_clevr.presets import MODELS, RELATION_NETWORK, Recipe, recipe

MAX_SEEDS = 100


@dataclass(frozen=True)
class Protocol:
    """Trains each of `models` for each of `seeds` seeds, with one recipe but for the changes `per_model`."""

    name: str
    recipe: Recipe
    models: tuple[str, ...] = MODELS
    seeds: int = 3
    per_model: dict[str, dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        check_integer("seeds", self.seeds, high=MAX_SEEDS)

    def runs(self) -> list[Recipe]:
        return [
            self.recipe.changed(model=model, seed=seed, **self._changes_for(model))
            for seed in range(self.seeds)
            for model in self.models
        ]

    def departures(self) -> dict[str, tuple[object, object]]:
        """Every setting that differs from the `paper` protocol's: its value here, and there."""
        ours, papers = (asdict(each.recipe) | {"seeds": each.seeds} for each in (self, PROTOCOLS["paper"]))
        unused = {"preset"}
        if "cnn-rn" not in self.models:
            unused |= {"relation_units", "head_dropout"}
        shared = {name: (ours[name], papers[name]) for name in ours if ours[name] != papers[name]}
        return {name: pair for name, pair in shared.items() if name not in unused} | {
            f"{name} of {model}": (value, papers[name])
            for model in self.models
            for name, value in self._changes_for(model).items()
            if value != ours[name]
        }

    def _changes_for(self, model: str) -> dict[str, Any]:
        return (self.per_model or {}).get(model, {})


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(
            "reduced",
            recipe(
                "quick",
                conditioning="head",
                dilation_base=2,
                head_dropout=0.0,
                questions_per_family=4,
                epochs=12,
                learning_rate=6e-3,
                question_units=None,
                batch_size=32,
                validation_scenes=500,
            ),
            per_model={"cnn-rn": RELATION_NETWORK},
        ),
        Protocol(
            "cpu",
            recipe(
                "quick",
                stem="plain",
                blocks=(4, 4, 4),
                growth_rate=16,
                dilation_base=2,
                conditioning="head",
                question_units=None,
                head_dropout=0.0,
                pool_norm=True,
                epochs=10,
                learning_rate=1e-2,
                validation_scenes=500,
            ),
            per_model={
                "cnn-mlp": {"epochs": 20},
                "cnn-rn": RELATION_NETWORK | {"epochs": 60, "fade_share": 0.1},
            },
        ),
        # One undilated stage sees 79 pixels of the 128; with rates 1, 2, 4 and 8 it sees 255.
        Protocol(
            "ablation",
            recipe(
                "quick",
                image_size=128,
                blocks=(4,),
                growth_rate=24,
                dilation_base=2,
                epochs=2,
                validation_scenes=500,
            ),
            models=("densenet", "dilated-densenet"),
        ),
        Protocol("paper", recipe("paper")),
    )
}


def protocol(name: str = "reduced", seeds: int = 3, **changes: object) -> Protocol:
    """A named protocol, with some fields of its recipe changed for every model.

    >>> len(soc.protocol("reduced", seeds=2).runs())
    8
    """
    check_choice("protocol", name, PROTOCOLS)
    named = PROTOCOLS[name]
    per_model = {
        model: {field: changes.get(field, value) for field, value in own.items()}
        for model, own in (named.per_model or {}).items()
    }
    return replace(named, seeds=seeds, recipe=named.recipe.changed(**changes), per_model=per_model or None)
