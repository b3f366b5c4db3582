"""The one training routine, and the folders that runs live in."""

from keras_densenet.training.checkpoints import epochs_done
from keras_densenet.training.fitting import fit
from keras_densenet.training.folders import claim_folder, provenance, read_settings
from keras_densenet.training.optimizers import ConvolutionMuon, warmup_cosine

__all__ = [
    "ConvolutionMuon",
    "claim_folder",
    "epochs_done",
    "fit",
    "provenance",
    "read_settings",
    "warmup_cosine",
]
