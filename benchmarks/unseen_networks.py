"""Four more networks, as a blind check of a model that is already chosen. This is a family of motifs.

PYTHONPATH=benchmarks kernelsight corpus collect FOLDER --family unseen_networks
kernelsight evaluate --corpus FOLDER --split networks [--channels live]
"""

from functools import partial

import torch
import transformers

from kernelsight.corpus.job import Job
from kernelsight.corpus.motifs.pytorch.running import recordable
from kernelsight.corpus.motifs.pytorch.steps import step_of

# Their usual widths. Repeated layers bring no new kernel, so there are fewer.
CONFIGS = {
    "GPT2": {"n_layer": 3, "use_cache": False},
    "Swin": {"depths": [2, 2, 2, 2], "drop_path_rate": 0.0},
    "MobileNetV2": {"tf_padding": False},
    "RegNet": {"depths": [1, 2, 3, 1]},
}
BATCHES = {"GPT2": 8, "Swin": 32, "MobileNetV2": 128, "RegNet": 64}


def jobs(workshop):
    for name, batch in BATCHES.items():
        for mode, dtype in (("training", "bfloat16"), ("inference", "float16")):
            parameters = {"mode": mode, "dtype": dtype, "batch": batch, "tf32": True}
            yield Job(f"net-{name.lower()}-{mode}-{dtype}", __name__, "networks", name, parameters)


def build(workshop):
    """They run eagerly."""


def prepare(job, workshop):
    batch = 2 if workshop.device == "cpu" else job.parameters["batch"]
    return recordable(job, workshop.device, step_of(job, workshop.device, partial(built, job.problem, batch)))


def built(name, batch):
    config = getattr(transformers, f"{name}Config")(num_labels=1000, **CONFIGS[name])
    if name == "GPT2":
        tokens = torch.randint(config.vocab_size, (batch, config.n_positions))
        return transformers.GPT2LMHeadModel(config), tokens, tokens
    model = getattr(transformers, f"{name}ForImageClassification")(config)
    return model, torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
