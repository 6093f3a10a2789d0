"""Single operators of every L2 class: forward and backward, eager and compiled."""

from collections.abc import Callable, Iterator

from kernelsight.corpus.job import Job, JobContext

# Inductor writes kernels of its own for these. For GEMMs and convolutions it calls the libraries that eager does.
_COMPILED = (
    "gelu relu silu mish batch_norm layer_norm rms_norm_unfused group_norm l2_norm softmax log_softmax logsumexp "
    "avg_pool2d global_pool max_pool2d argmax cumsum mean sum_columns cross_entropy huber mse bias_add residual_add "
    "cast mul transpose embedding gather dropout"
)


def jobs(context: JobContext) -> Iterator[Job]:
    from kernelsight.corpus.motifs.pytorch.layers import settings_of
    from kernelsight.corpus.motifs.pytorch.recipes import RECIPES
    from kernelsight.corpus.motifs.pytorch.sequence import job_of

    for recipe in RECIPES.values():
        for turn, setting in enumerate(settings_of(recipe)):
            # Most run backward too, since a kernel that only a chain launches costs far more to replay.
            yield job_of("operators", f"op-{recipe.name}", [recipe], setting, backward=turn % 8 != 1)
    for turn, name in enumerate(_COMPILED.split()):
        settings = settings_of(RECIPES[name])
        setting = settings[turn % len(settings)]
        yield job_of("operators", f"op-{name}", [RECIPES[name]], setting, backward=turn % 2 == 0, is_compiled=True)


def build(context: JobContext) -> None:
    """Inductor needs the GPU, so it compiles in `prepare`, and keeps its own cache."""


def prepare(job: Job, context: JobContext) -> Callable[[], None]:
    from kernelsight.corpus.motifs.pytorch import sequence

    return sequence.prepare(job, context.device)
