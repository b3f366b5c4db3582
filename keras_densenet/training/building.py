"""What every kind of run shares before it trains: its limits, its seed and its precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

MAX_EPOCHS = 100_000
MAX_SEED = 2**32 - 1
PRECISIONS = ("float32", "mixed_bfloat16")


@contextmanager
def seeded_building(seed: int, precision: str) -> Iterator[None]:
    """A model built inside has that precision, and initial weights that follow from the seed.

    This seeds Keras globally.
    """
    keras.utils.set_random_seed(seed)
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
