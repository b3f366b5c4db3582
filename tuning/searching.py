"""A whole search, from settings to a folder of results."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

from keras_densenet.errors import DenseNetError, check_integer
from keras_densenet.training import claim_folder
from keras_densenet.utils.addresses import parse_address
from keras_densenet.utils.files import read_json
from keras_densenet.utils.types import PathLike
from tuning import chief, report
from tuning.oracles import open_oracle
from tuning.settings import Search
from tuning.worker import Worker

MAX_WORKERS = 64

Progress: TypeAlias = Callable[[report.Result | None, int, int], None]


def search(
    settings: Search,
    out: PathLike,
    workers: int = 1,
    listen: str | None = None,
    progress: Progress = lambda result, done, planned: None,
) -> dict[str, Any]:
    """Search, test the winner and write the results. Returns what best.json holds.

    Called again with the same settings and folder, it goes on where it was. With a higher
    `max_trials`, it goes further.

    Args:
        workers: the trials that run at once on this machine.
        listen: "host:port" at which workers on other machines can `join`. It has no authentication.
        progress: called at the start with None, then with each finished trial's result; and with
            the numbers of finished and of planned trials.
    """
    check_integer("workers", workers, low=0 if listen else 1, high=MAX_WORKERS)
    if listen:
        parse_address(listen)
    folder = Path(out)
    identity = {name: value for name, value in asdict(settings).items() if name != "max_trials"}
    with claim_folder(folder, "tune", identity | {"data_sha256": settings.recipe.data_digest}):
        oracle = open_oracle(settings, folder)

        def tell(trial_id: str | None) -> None:
            result = None if trial_id is None else report.read_result(folder, trial_id)
            progress(result, len(oracle.end_order), oracle.planned_trials())

        oracle.on_trial_end = tell
        tell(None)
        if not oracle.is_finished():
            if listen or workers > 1:
                chief.serve(oracle, folder, workers, listen or chief.LOOPBACK)
            else:
                Worker(oracle, folder).search()

        results = report.read_results(folder)
        if all("error" in result for result in results):
            report.write_table(folder, results)
            raise DenseNetError(
                f"All {len(results)} trials in {folder} failed. The first: {results[0]['error']}"
            )
        if report.trials_reported(folder) != len(results):
            report.write_all(folder, settings, results)
        return read_json(folder / "best.json")
