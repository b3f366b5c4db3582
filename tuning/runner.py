"""A whole search, from settings to a folder of results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_densenet.errors import DenseNetError, check_integer
from keras_densenet.training.folders import claim_folder, has_begun, read_settings
from keras_densenet.utils.files import read_json
from keras_densenet.utils.processes import parse_address
from keras_densenet.utils.types import PathLike
from tuning import report
from tuning.hypermodel import TaskHyperModel
from tuning.oracles import open_oracle
from tuning.settings import Search, hypermodel_for, search_identity
from tuning.trial import trial_folder, was_killed
from tuning.workers import LOOPBACK, run_trials, serve

MAX_WORKERS = 64

type Progress = Callable[[report.Result | None, int, int], None]


def search(
    settings: Search,
    out: PathLike,
    workers: int = 1,
    listen: str | None = None,
    progress: Progress = lambda result, done, planned: None,
    hypermodel: TaskHyperModel | None = None,
) -> dict[str, Any]:
    """Search, test the winner and write the results. Returns what best.json holds.

    Called again with the same settings and folder, it resumes, and retries trials that were killed.
    With a higher `max_trials`, it adds trials.

    >>> recipe = soc.recipe("quick", epochs=1, train_scenes=16)
    >>> tuning.search(tuning.Search(recipe, max_trials=1), "runs/search")["growth_rate"]
    32

    Args:
        workers: the trials that run at once on this machine.
        listen: "host:port" at which workers on other machines can `join`. It has no authentication.
        progress: called at the start with None, then with each finished trial's result; and with
            the numbers of finished and of planned trials.
        hypermodel: the one for `settings`, if it has been made, since making it reads all of the data.
    """
    check_integer("workers", workers, low=0 if listen else 1, high=MAX_WORKERS)
    if listen:
        parse_address(listen)
    folder, hypermodel = Path(out), hypermodel or hypermodel_for(settings)
    if has_begun(folder):
        hypermodel.task = hypermodel.task.migrated(read_settings(folder, "tune").get("recipe", {}))
    hypermodel.task.check(folder)
    with claim_folder(folder, "tune", search_identity(settings, hypermodel)):
        oracle = open_oracle(settings, hypermodel, folder)
        if killed := [result["trial"] for result in report.read_trials(folder) if was_killed(result)]:
            (folder / "best.json").unlink(missing_ok=True)  # The winner may change.
            oracle.retry(killed)
            for number in killed:
                (trial_folder(folder, number) / "result.json").unlink()

        def announce(trial_id: str | None) -> None:
            result = None if trial_id is None else read_json(trial_folder(folder, trial_id) / "result.json")
            progress(result, len(oracle.end_order), oracle.planned_trials())

        oracle.on_trial_end = announce
        announce(None)
        if not oracle.is_finished():
            if listen or workers > 1:
                serve(oracle, folder, workers, listen or LOOPBACK)
            else:
                run_trials(oracle, folder, hypermodel.task.score)

        results = report.read_trials(folder)
        if all("error" in result for result in results):
            report.write_table(folder, hypermodel, results)
            raise DenseNetError(
                f"All {len(results)} trials in {folder} failed. The first: {results[0]['error']}"
            )
        if report.trials_reported(folder) != len(results):
            report.write_all(folder, hypermodel, results)
        return read_json(folder / "best.json")
