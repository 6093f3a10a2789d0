"""A model of the MADE-UP corpus, for tests. It needs no training and no PyTorch, and knows nothing of real kernels.

It gives each bin the class whose levels are nearest, over the live rows that were measured.
"""

import numpy as np

from kernelsight.core.channels import CHANNEL_NAMES
from kernelsight.core.rows import TABLE
from kernelsight.phases.model import Description, Model
from kernelsight.phases.networks import COLUMNS, Network, features, shapes
from made_up_corpus import COMMON, DEVICE, LEVELS

SPREAD = 0.1
"""Of a row's feature, around its class's level."""


def tiny_model(folder, *, threshold=0.6):
    rows = len(TABLE)
    network = Network("temporal", width=-(-rows // 2) * 4, layers=0)
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes(network, rows).items()}
    weights["standard.gain"] += 1
    np.fill_diagonal(weights["stages.0.stem.weight"], 1)
    head = weights["stages.0.head.weight"]
    for number, row in enumerate(TABLE):
        if row.live:
            level = features(LEVELS[None, :, CHANNEL_NAMES.index(row.live)] / row.divisor)[:, 0]
            head[COLUMNS["l1"], number] = level / SPREAD**2
            head[COLUMNS["l1"], rows + number] = -(level**2) / 2 / SPREAD**2
    weights["stages.0.head.bias"][COLUMNS["overlap"]] = weights["stages.0.head.bias"][COLUMNS["flags"]] = -10
    path = folder / "tiny.safetensors"
    path.write_bytes(
        Model(Description(network, (DEVICE.capability,), COMMON, False, 1.0, threshold), weights).to_bytes()
    )
    return path
