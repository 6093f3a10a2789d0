"""Builds an architecture by its name in a library, with its inputs."""

import random
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kernelsight.corpus.job import Job
from kernelsight.corpus.motifs.pytorch.running import Body, seed
from kernelsight.corpus.motifs.pytorch.steps import Built, step_of

CLASSES = 1000
LAYERS = 2
"""Of a model from `transformers`. More would bring no new kernel."""
MOST_WORDS, MOST_EXPERTS = 65536, 8
_WIDTHS = (512, 768, 1024, 2048)
_LENGTHS = (128, 384, 512, 1024)
_HEADS = {"causal": "CausalLM", "masked": "MaskedLM", "seq2seq": "Seq2SeqLM"}


def architecture_step(job: Job, device: str) -> Body:
    kind, _, name = str(job.parameters["model"]).partition(":")
    build = partial(_BUILDERS.get(kind, partial(_text, kind)), name, 2 if device == "cpu" else job.parameters["batch"])
    return _decoding(job, device, build) if job.parameters["mode"] == "decode" else step_of(job, device, build)


class _Called(nn.Module):  # type: ignore[misc]
    """As a model of `transformers` is, with labels or without."""

    def __init__(self, model: nn.Module, logits_of: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self._logits_of = model, logits_of

    def forward(self, inputs: Tensor, labels: Tensor | None = None) -> SimpleNamespace:
        logits = self._logits_of(self.model, inputs)
        loss = None if labels is None else F.cross_entropy(logits.flatten(0, -2), labels.flatten())
        return SimpleNamespace(logits=logits, loss=loss)


def _classifier(model: nn.Module, batch: int, *shape: int) -> Built:
    return _Called(model, nn.Module.__call__), torch.randn(batch, *shape), torch.randint(CLASSES, (batch,))


def _torchvision(name: str, batch: int, shape: tuple[int, ...] = (3, 224, 224)) -> Built:
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    return _classifier(
        import_module("torchvision.models").get_model(name, num_classes=CLASSES, **options), batch, *shape
    )


def _timm(name: str, batch: int) -> Built:
    model = import_module("timm").create_model(name, num_classes=CLASSES)
    return _classifier(model, batch, *model.pretrained_cfg["input_size"])


def _text(kind: str, name: str, batch: int) -> Built:
    library, draw = import_module("transformers"), random.Random(name)
    config = _config(name, draw)
    model = getattr(library, f"AutoModelFor{_HEADS[kind]}").from_config(config)
    length = min(draw.choice(_LENGTHS), getattr(config, "max_position_embeddings", 1 << 20) - 8)
    tokens = torch.randint(4, config.vocab_size, (batch, length))
    if kind == "seq2seq":
        model = _Called(model, lambda model, tokens: model(tokens, decoder_input_ids=tokens).logits)
    return model, tokens, tokens


def _sound(name: str, batch: int, has_spectrum: bool = False) -> Built:
    config = _config(name, random.Random(name), num_labels=CLASSES, apply_spec_augment=False, layerdrop=0.0)
    shape = (config.num_mel_bins, 2 * config.max_source_positions) if has_spectrum else (48000,)
    model = import_module("transformers").AutoModelForAudioClassification.from_config(config)
    return model, torch.randn(batch, *shape), torch.randint(CLASSES, (batch,))


def _config(name: str, draw: random.Random, **settings: Any) -> Any:
    """The library's own, at a drawn width. Each size has several names there, and a model takes those that it has."""
    library, width, head = import_module("transformers"), draw.choice(_WIDTHS), draw.choice((64, 128))
    default, heads = library.AutoConfig.for_model(name).to_dict(), width // head
    has_experts = bool(default.keys() & {"num_experts", "num_local_experts"})
    sizes = {
        "hidden_size d_model n_embd dim word_embed_proj_dim pooler_hidden_size": width,
        "intermediate_size ffn_dim d_ff hidden_dim encoder_ffn_dim decoder_ffn_dim": draw.choice((3, 4)) * width,
        "moe_intermediate_size" + " intermediate_size" * has_experts: width,
        "num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers": LAYERS,
        "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads": heads,
        "num_key_value_heads": heads // draw.choice((1, 2)),
        "head_dim d_kv": head,
        "num_experts num_local_experts": MOST_EXPERTS,
        "num_experts_per_tok": 2,
        "vocab_size": min(default.get("vocab_size", MOST_WORDS), MOST_WORDS),
        "pad_token_id bos_token_id eos_token_id": 1,
        "use_cache": False,
    }
    chosen = {key: size for keys, size in sizes.items() for key in keys.split() if key in default}
    if "embedding_size" in default and default["embedding_size"] == default["hidden_size"]:
        chosen["embedding_size"] = width
    return library.AutoConfig.for_model(name, **chosen, **settings)


def _decoding(job: Job, device: str, build: Callable[[], Built]) -> Body:
    """One token after a prompt. The cache is cut back, so that each call is the same."""
    seed(device)
    with torch.device(device), torch.no_grad():
        model, prompt, _ = build()
        model.to(getattr(torch, str(job.parameters["dtype"]))).eval()
        cache = model.base_model(prompt, use_cache=True).past_key_values

    def decode() -> Tensor:
        with torch.no_grad():
            tokens = model(prompt[:, -1:], past_key_values=cache, use_cache=True).logits.argmax(-1)
        cache.crop(-1)
        return tokens

    return decode


_BUILDERS: dict[str, Callable[..., Built]] = {
    "tv": _torchvision,
    "video": partial(_torchvision, shape=(3, 16, 112, 112)),
    "timm": _timm,
    "audio": _sound,
    "speech": partial(_sound, has_spectrum=True),
}
