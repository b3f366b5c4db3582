"""DICOM files, as a viewer shows them."""

from pathlib import Path

import numpy as np
from PIL import Image

from keras_densenet.data.bit_depth import DeepImage
from keras_densenet.utils.types import PathLike


def is_dicom(path: PathLike) -> bool:
    with Path(path).open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dicom(path: PathLike) -> Image.Image | DeepImage:
    """Apply the file's rescale and first window. Without a window, the rescaled values are returned."""
    try:
        import pydicom
        from pydicom import pixels
    except ImportError:
        raise ValueError("DICOM needs pydicom. Install keras-densenet's `dicom` extra") from None
    file = pydicom.dcmread(path, force=True)
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it has {frames} frames. Save each as an image of its own")
    values, kind = file.pixel_array, file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, file)
        return Image.fromarray((values >> 8 * (values.itemsize - 1)).astype("uint8"))
    if not kind.startswith("MONOCHROME"):
        return Image.fromarray((values >> max(0, file.BitsStored - 8)).astype("uint8"))

    values, inverted = pixels.apply_modality_lut(values, file), kind == "MONOCHROME1"
    if file.get("WindowCenter") is not None and file.get("WindowWidth"):
        centre, width = (float(np.ravel(each)[0]) for each in (file.WindowCenter, file.WindowWidth))
        if file.get("VOILUTFunction") == "SIGMOID":
            brightness = (1 + np.tanh(2 * (values - centre) / width)) / 2
        else:  # DICOM PS3.3, C.11.2.1.2.
            brightness = np.clip((values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5, 0, 1)
    elif file.get("VOILUTSequence"):
        bits = file.VOILUTSequence[0].LUTDescriptor[2]
        brightness = pixels.apply_voi(values.astype("int64"), file) / (2**bits - 1)
    else:
        return DeepImage(values, inverted)
    return Image.fromarray(np.rint(255 * (1 - brightness if inverted else brightness)).astype("uint8"))
