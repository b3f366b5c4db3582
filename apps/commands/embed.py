"""`keras-densenet embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option

from apps import options
from apps.console import say
from apps.options import table_options
from apps.runtime import running


def embed(
    context: Context,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE...", help="Image files, or folders or CSV files of them.")
    ],
    out: Annotated[
        Path, Option(help="A new .npz or .csv file of paths and features, or .npy of features alone.")
    ],
    model: Annotated[Path | None, Option(help="A .keras file. By default, DenseNet-121.")] = None,
    scaling: options.Scaling = None,
    path_column: options.PathColumn = None,
    image_folder: options.ImageFolder = None,
) -> None:
    """Write each image's features, for similarity search."""
    if out.suffix not in (".npz", ".npy", ".csv"):
        raise BadParameter("--out must end in .npz, .npy or .csv.")
    with running(needs_tensorflow=False):
        import numpy as np

        import keras_densenet as kd
        from keras_densenet.classifier.embedding import paths_and_features
        from keras_densenet.utils.files import atomically, check_absent, load_model, write_csv

        check_absent(out)
        loaded, columns = load_model(model) if model else kd.DenseNet121(), table_options(context.params)
        paths, features = paths_and_features(loaded, images, scaling, kd.Columns(**columns))
        if out.suffix == ".csv":
            rows = ([path, *row] for path, row in zip(paths, features, strict=True))
            write_csv(out, [["path", *range(features.shape[1])], *rows])
        else:
            with atomically(out) as temporary:
                if out.suffix == ".npy":
                    np.save(temporary, features)
                else:
                    np.savez(temporary, paths=paths, features=features)
        say(f"Wrote {out}: {features.shape[1]:,} features for each of {len(paths):,} images")
