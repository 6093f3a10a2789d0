"""Which settings each operator runs in."""

from kernelsight.corpus.motifs.pytorch.recipes import RECIPES, Recipe
from kernelsight.corpus.motifs.pytorch.stock import SETTINGS

_COMMON = (
    "linear linear_up linear_down addmm conv3x3 conv3x3_strided conv1x1 conv1x1_up conv1x1_down deconv2d depthwise3 "
    "depthwise7 stem patches gelu relu silu batch_norm batch_norm_eval layer_norm rms_norm rms_norm_unfused "
    "group_norm softmax attention attention_causal attention_dropout avg_pool2d global_pool max_pool2d "
    "max_pool_overlapping sum_columns sum_channels cross_entropy_long cross_entropy_pixels adamw add_mixed "
    "mul_broadcast bias_add_channels residual_add cast mul scaling cat merge_heads to_channels_last upsample "
    "dropout"
)
"""The operators of common layers, which run in all."""
_SETTINGS_OF_OTHERS = 3


def settings_of(recipe: Recipe) -> list[str]:
    """Chains keep to these too, and so launch no kernel shape that single operators do not."""
    names, first = list(SETTINGS), list(RECIPES).index(recipe.name)
    if recipe.name in _COMMON.split():
        return names
    return [names[(first + 4 * step) % len(names)] for step in range(_SETTINGS_OF_OTHERS)]
