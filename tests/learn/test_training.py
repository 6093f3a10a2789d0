"""Training, on the MADE-UP corpus. Its scores show that the code learns, and say nothing of real kernels."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import typer
from typer.testing import CliRunner

from kernelsight.cli.train import train as command
from kernelsight.core.chips import Kernel
from kernelsight.core.errors import InputError, MachineError
from kernelsight.core.rows import TABLE
from kernelsight.corpus.store import Corpus, write_shard
from kernelsight.corpus.trace import KernelFacts
from kernelsight.learn import augment, heads, validation
from kernelsight.learn.batches import LAYERED_SHARE, TrainingBatches
from kernelsight.learn.examples import Examples, members
from kernelsight.learn.imputation import DeepMetricImputer
from kernelsight.learn.training import Hyperparameters, TrainingData, train
from kernelsight.phases.model import ROWS, Model, problem_key
from kernelsight.phases.networks import COLUMNS, OUTPUTS, Network, softmax
from made_up_corpus import COMMON, made_up_trace, write_made_up_corpus

SMALL = {"temporal": Network("temporal", 24, 1, 2), "vit": Network("vit", 32, 1, sass=True)}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(write_made_up_corpus(tmp_path_factory.mktemp("corpus")))


@pytest.fixture(scope="module")
def splits(corpus):
    whole = TrainingData.of(corpus)
    return replace(whole, val=Examples.of(whole.val.traces[:3]))


def run(*arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", SMALL)
def test_each_network_learns_with_all_channels_and_with_live_ones(name, device, splits):
    trained = train(name, SMALL[name], splits, Hyperparameters(steps=100, batch=4, rate=0.02, device=device))
    assert trained.score == max(trained.history.values())
    about = trained.model.description
    for keys, split in ((about.trained_on, splits.train), (about.chosen_on, splits.val)):
        assert set(keys) == {problem_key(trace.problem) for trace in split.traces}
    new = Examples.of((made_up_trace("new", COMMON[::-1], seed=7),))
    labelled = new.l1[0] >= 0
    for data in (new.data[0], new.live_only().data[0]):
        found = trained.model.predict(data)
        assert (found.l1 == new.l1[0])[labelled].mean() > 0.8
        assert (found.l2 == new.l2[0])[labelled].mean() > 0.8
        assert (found.overlap.argmax(axis=1) == new.l1[0])[labelled].mean() > 0.7


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", SMALL)
def test_the_seed_fixes_the_model(name, device, splits):
    first, again, other = (
        train(name, SMALL[name], splits, Hyperparameters(1, 2, seed=seed, device=device)).model.to_bytes()
        for seed in (0, 0, 1)
    )
    assert first == again != other


def test_held_out_counters_cannot_change_the_model(corpus, tmp_path):
    def model_after_corrupting(*splits):
        names = {name for split in splits for name in members(corpus)[split]}
        assert names or not splits
        (folder := tmp_path / "-".join(("corpus", *splits))).mkdir()
        traces = [replace(t, live={k: v * 0 for k, v in t.live.items()}) if t.name in names else t for t in corpus]
        write_shard(folder / "all.shard", traces)
        return train("temporal", SMALL["temporal"], TrainingData.of(Corpus(folder)), Hyperparameters(1, 4)).model

    untouched, without_val = model_after_corrupting(), model_after_corrupting("val")
    assert model_after_corrupting("test", "networks").to_bytes() == untouched.to_bytes()
    assert without_val.description != untouched.description
    assert all((without_val.weights[name] == each).all() for name, each in untouched.weights.items())


def test_views_keep_their_own_channels(splits):
    def rows(view):
        return {ROWS[at] for at in np.flatnonzero(~np.isnan(augment.seen_as(splits.train, 0, view).data).all(axis=1))}

    assert rows("all") == set(ROWS)
    assert rows("live") == {row.name for row in TABLE if row.live} == rows("all") - rows("deep")
    assert {"SMs Active [Throughput %]"} < rows("nsys") < rows("live")
    assert augment.seen_as(splits.train, 0, "live", sass=True).sass is None
    assert len(augment.seen_as(splits.train, 0, "all", sass=True).sass)


def test_an_unmeasured_kernel_is_imputed_from_the_most_similar_name_and_the_nearest_size():
    def facts(name, blocks, value=None):
        return KernelFacts(Kernel(name, (blocks, 1, 1)), {} if value is None else {"hit: l2": value})

    trace = made_up_trace("any", COMMON[:2])
    measured = facts("add<half>", 10, 1), facts("add<half>", 1000, 2), facts("gemm_128x64<half>", 300, 3)
    wanting = facts("add<half>", 300), facts("add<float>", 20), facts("gemm_64x64<float>", 1), facts("add<half>", 10, 4)
    filled = DeepMetricImputer([replace(trace, kernels=measured)]).filled(replace(trace, kernels=wanting)).kernels
    assert [each.channels["hit: l2"] for each in filled] == [2, 1, 3, 4]
    assert [each.kernel for each in filled] == [each.kernel for each in wanting]
    assert DeepMetricImputer([]).filled(trace) is trace


def test_only_train_is_imputed(corpus, tmp_path):
    def unmeasured(trace):
        return replace(trace, kernels=tuple(KernelFacts(facts.kernel) for facts in trace.kernels))

    measured = members(corpus)["train"][0]
    write_shard(tmp_path / "all.shard", [each if each.name == measured else unmeasured(each) for each in corpus])
    found, row = TrainingData.of(Corpus(tmp_path)), ROWS.index("hit: l2")
    assert not np.isnan(found.train.data[:, row]).any() and np.isnan(found.val.data[:, row]).all()


def test_blocks_get_their_share_of_the_draws():
    chains = [made_up_trace(f"chain{n}", COMMON[:2]) for n in range(9)]
    made = Examples.of((*chains, made_up_trace("block", COMMON[2:4], motif="blocks")))
    bins = TrainingBatches(made, 1, 1, 0, sass=False).class_bins()
    own = np.unique(made.l1[-1][made.l1[-1] >= 0])
    assert bins[own].sum() == pytest.approx(LAYERED_SHARE * (made.l1[-1] >= 0).sum())


def test_some_draws_lose_the_deep_figures_of_some_operators():
    made, random = Examples.of((made_up_trace("two", COMMON[:2]),)), np.random.default_rng(0)
    lost = np.array([np.isnan(augment.drawn(made, 0, random).data[ROWS.index("hit: l2")]).mean() for _ in range(300)])
    assert 0.01 < np.mean((lost > 0.1) & (lost < 0.6)) < augment.PARTIAL_SHARE


def test_wider_bins_dilute_rates_but_not_ratios():
    rate, ratio = ROWS.index("pipe: fma"), ROWS.index("hit: l2")
    data = np.full((len(ROWS), 12), np.nan, np.float32)
    data[[rate, ratio]] = [0.8, 0.8, 0, 0, 0.2, 0.6, 0.6, 0.6, 0, 0, 0, 0]
    l1 = np.array([3, 3, -1, -1, 1, 2, 2, 2, -1, -1, -1, -1])
    wide = augment.rescaled(augment.Sample(data, {"l1": l1, "l2": np.where(l1 < 0, -1, l1 * 10)}, None), 4, 0, 4)
    np.testing.assert_allclose(wide.data[[rate, ratio]], [[0.4, 0.5, 0, 0.4], [0.8, 0.5, 0, 0.8]], rtol=1e-6)
    assert np.isnan(wide.data[0]).all()
    assert wide.labels["l1"].tolist() == [3, 2, -1, 3] and wide.labels["l2"].tolist() == [30, 20, -1, 30]


def test_position_says_nothing_of_a_drawn_label():
    made, random = Examples.of((made_up_trace("two", COMMON[:2], repeats=1),)), np.random.default_rng(0)
    first = np.mean([augment.drawn(made, 0, random).labels["l1"] == 0 for _ in range(200)], axis=0)
    assert np.ptp(first) < 0.3


def test_every_head_learns_from_labelled_bins_alone():
    made = Examples.of((made_up_trace("marked", COMMON[:2], marked=True),))
    labels = {head: torch.tensor(getattr(made, head)) for head in COLUMNS}
    logits = torch.zeros(1, 512, OUTPUTS, requires_grad=True)
    heads.loss([logits], labels, torch.ones(12)).backward()
    for head, columns in COLUMNS.items():
        trained_on = logits.grad[..., columns].abs().sum(dim=-1) > 0
        assert trained_on.equal(labels["spatial" if head == "spatial" else "l1"] >= 0), head


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    honest = random.normal(0, 2, (10_000, 12))
    true = (honest + random.gumbel(size=honest.shape)).argmax(axis=1)
    assert validation.best_temperature(honest * 3, true) == pytest.approx(3, rel=0.1)
    assert validation.best_threshold(honest, true) == pytest.approx(0.5, abs=0.06)
    assert validation.best_threshold(honest, honest.argmax(axis=1)) == softmax(honest).max(axis=1).min()


def test_the_command_writes_the_best_model_and_its_card(corpus, tmp_path):
    path = tmp_path / "m.safetensors"
    found = json.loads(run(corpus.folder, "-o", path, "--steps", 1, "--batch", 2, "--json").stdout)
    assert [each["network"] for each in found["candidates"]] == ["temporal", "vit"]
    best = max(found["candidates"], key=lambda each: each["score"])
    about, card = Model.load(path).description, (tmp_path / "m.card.md").read_text()
    assert about.network.kind == found["network"] == best["network"] and about.threshold == found["threshold"]
    assert hashlib.sha256(path.read_bytes()).hexdigest() in card
    assert "Made-up GPU" in card and f"| live | {found['val']['live']['l1_macro_f1']:.3f} |" in card
    with pytest.raises(InputError, match="--force"):
        run(corpus.folder, "-o", path)


def test_the_command_refuses_before_it_trains(tmp_path):
    path = tmp_path / "m.safetensors"
    (tmp_path / "few").mkdir()
    (tmp_path / "none").mkdir()
    write_shard(tmp_path / "few" / "one.shard", [made_up_trace("one", COMMON[:1])])
    for folder, output, message in (
        (tmp_path / "none", path, "holds no traces"),
        (tmp_path / "few", path, "no labelled counters in its val split"),
        (tmp_path / "absent", path, "no corpus folder"),
        (tmp_path / "few", tmp_path / "m.pt", "ends in .safetensors"),
    ):
        with pytest.raises(InputError, match=message):
            run(folder, "-o", output)
    assert sorted(tmp_path.iterdir()) == [tmp_path / "few", tmp_path / "none"]


def test_a_torch_without_muon_is_one_message(corpus, tmp_path, monkeypatch):
    monkeypatch.delattr(torch.optim, "Muon")
    with pytest.raises(MachineError, match=r"torch>=2\.9"):
        command(corpus.folder, tmp_path / "model.safetensors")
