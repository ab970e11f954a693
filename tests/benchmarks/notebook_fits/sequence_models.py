"""Notebook 17: each network on the last fold.

A network has 5 folds and 2 hospital transfers that each train on 0.57 as many patients: 6.1 fits, and the GRU's noise
control has 5 more. The release had 2 other seeds, and 3 learning rates on 0.64 as many patients: 10.1 fits.
"""

import runpy
from functools import partial
from pathlib import Path

score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]

NOTEBOOK = "17"
LENGTHS = (16, 24, 40, 48, 60, 96, 144, 224, 336)
RELEASED = {"units": 64, "epochs": 15, "patience": 2, "fewest_batches": 50, "lengths": LENGTHS, "learning_rate": 0.006}


def score_network(name, is_released, cohort):
    from sepsislib.notebooks import model_cells

    notebook = model_cells(NOTEBOOK)
    if is_released:
        settings = RELEASED | {"architecture": getattr(notebook, name)}
    else:
        architecture = getattr(notebook, f"build_{name}")
        settings = {"architecture": architecture, "config": notebook.Config(), "learning_rate": 0.006, "seed": 2019}
    return score_last_fold(notebook.fit_sequence_model, cohort, [name], settings)


FITS = {
    name: (
        (10.1, partial(score_network, name, True)),
        (11.1 if name == "gru" else 6.1, partial(score_network, name, False)),
    )
    for name in ("gru", "causal_convolution", "causal_transformer")
}
