"""Type aliases for the whole package."""

import os
from typing import Any

type Tensor = Any
type Shape = tuple[Any, ...]
type PathLike = str | os.PathLike[str]
