"""The TensorFlow process that exports for another backend."""

import sys
from pathlib import Path

from keras_densenet.errors import first_line
from keras_densenet.models.spec import spec_of
from keras_densenet.serving.exporter import write_checked
from keras_densenet.serving.int8.samples import Samples
from keras_densenet.serving.sample import load_samples
from keras_densenet.utils.files import load_model, write_json
from keras_densenet.utils.processes import exit_with_parent


def main(scratch: Path, path: Path, format: str, scaling: str) -> None:
    model, probes = load_model(scratch / "model.keras"), load_samples(scratch / "probes")
    samples = Samples(load_samples(scratch / "calibration"), load_samples(scratch / "held_out"))
    result = write_checked(model, spec_of(model, scaling), probes, samples, path, format, scratch)
    write_json(scratch / "result.json", result)


if __name__ == "__main__":
    exit_with_parent()
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
    except Exception as error:
        sys.exit(first_line(error, 500))
