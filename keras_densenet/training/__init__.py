"""The one training routine, and the folders that runs live in."""

from keras_densenet.training.fitting import fit
from keras_densenet.training.folders import claim_folder, provenance, read_settings
from keras_densenet.training.optimizers import ConvolutionMuon, warmup_cosine

__all__ = ["ConvolutionMuon", "claim_folder", "fit", "provenance", "read_settings", "warmup_cosine"]
