"""Scores for draws that were made by another library."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from ppl_compare.errors import UserError
from ppl_compare.inference import registry
from ppl_compare.inference.external import create_observation
from ppl_compare.models.families import FAMILIES
from ppl_compare.scores.mixture import Mixture
from ppl_compare.store.formats import read_tree
from ppl_compare.studies import evaluation, trees
from ppl_compare.studies.named_dimensions import align_dimensions
from ppl_compare.studies.store import Run


def _read_arrays(path: Path) -> Mapping[str, np.ndarray | xr.DataArray]:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.suffix.lower() == ".npz":
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not an .npz file of plain arrays.") from error
    tree = read_tree(path)
    group = (tree["posterior"] if "posterior" in tree.children else tree).to_dataset()
    return {str(name): group[name] for name in group.variables}


def add_draws(run: Run, draws: dict[str, np.ndarray | xr.DataArray] | str | Path, label: str | None) -> None:
    """Score draws that were made elsewhere, at the run's test rows, and add them to it."""
    if run.dataset.encoder.targets:
        raise UserError(
            "Draws made elsewhere need a run with one target. Run once for each, and score there."
        )
    arrays = dict(draws) if isinstance(draws, dict) else dict(_read_arrays(Path(draws)))
    label = label or ("draws" if isinstance(draws, dict) else Path(draws).stem)
    if label in run.record["methods"] or registry.split(label)[0] in registry.METHODS:
        raise UserError(f"The label {label} is taken. Give another with --label.")
    test, classes = run.dataset.test, run.dataset.encoder.classes
    if missing := [name for name in ("f", "row", "noise_sd")[: 2 if classes else 3] if name not in arrays]:
        raise UserError(f"The draws lack the array {missing[0]!r}.")
    if not np.array_equal(arrays["row"], test.index):
        has_same_rows = np.array_equal(np.sort(np.ravel(arrays["row"])), np.sort(test.index))
        raise UserError(
            f"The draws are {'in another order' if has_same_rows else 'for other rows'} than the test rows. "
            "`row` must equal `test_index` in the run's data.npz."
        )
    aligned = align_dimensions(arrays, len(test.y), classes)
    observation, shape = create_observation(
        aligned["f"], aligned.get("noise_sd"), len(test.y), len(classes or ())
    )
    mixture = Mixture(FAMILIES["classes" if classes else "normal"], observation)
    groups = evaluation.build_test_groups(run.dataset, mixture.at, (1, *shape)[-2:])
    info: dict = {
        "label": label,
        "kind": "draws",
        "seconds": np.asarray(arrays["seconds"]) if "seconds" in arrays else None,
        "details": {},
        "notes": (),
    }
    run.add(label, trees.build_tree(groups, info | {"chains": len(shape) == 2 and shape[0] > 1}))
    run.finish()
