"""The one training routine, and the folders that runs live in."""

from keras_densenet.training.building import MAX_EPOCHS, MAX_SEED, PRECISIONS, seeded_building
from keras_densenet.training.checkpoints import epochs_done
from keras_densenet.training.fitting import fit
from keras_densenet.training.folders import CHECKPOINTS, claim_folder, read_settings
from keras_densenet.training.optimizers import ConvolutionMuon, decaying_kernels_only, warmup_cosine
from keras_densenet.training.records import provenance, summary
from keras_densenet.training.running import is_finished, read_results, run

__all__ = [
    "CHECKPOINTS",
    "MAX_EPOCHS",
    "MAX_SEED",
    "PRECISIONS",
    "ConvolutionMuon",
    "claim_folder",
    "decaying_kernels_only",
    "epochs_done",
    "fit",
    "is_finished",
    "provenance",
    "read_results",
    "read_settings",
    "run",
    "seeded_building",
    "summary",
    "warmup_cosine",
]
