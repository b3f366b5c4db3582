"""The TensorFlow process that exports for another backend."""

import sys
from pathlib import Path

import numpy as np

from keras_densenet.errors import first_line
from keras_densenet.models.spec import spec_of
from keras_densenet.serving.exporter import Sample, write_checked
from keras_densenet.utils.files import load_model, write_json
from keras_densenet.utils.processes import exit_with_parent


def main(scratch: Path, path: Path, format: str, scaling: str) -> None:
    samples = []
    for file in sorted(scratch.glob("sample*.npz")):
        arrays = dict(np.load(file))
        samples.append(Sample(expected=arrays.pop("expected"), inputs=arrays))
    model = load_model(scratch / "model.keras")
    difference = write_checked(model, spec_of(model, scaling), samples, path, format, scratch)
    write_json(scratch / "difference.json", difference)


if __name__ == "__main__":
    exit_with_parent()
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
    except Exception as error:
        sys.exit(first_line(error))
