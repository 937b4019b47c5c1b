"""PyTorch's DataLoader on a dataset, and joining batches of tensors."""

import importlib

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._util.tree import map_leaves, walk

from ..processes import QUICKEST
from ..sized import assert_played, played
from ..support import add_steps, assert_same, everything

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    importlib.import_module("shmreplay.integrations.torch")
    return torch


@pytest.fixture
def buffer(make):
    buffer = make()
    add_steps(buffer, 10)
    return buffer


def assert_tensors_of(batch, expected, torch):
    assert {type(field) for field in batch.asdict().values()} == {torch.Tensor}
    assert_same({name: field.numpy() for name, field in batch.asdict().items()}, expected)


@pytest.mark.parametrize("kind", ["dataset", "snapshot"])
def test_each_batch_of_tensors_is_one_gather(torch, buffer, kind, monkeypatch):
    dataset, gathers = getattr(buffer, kind)(), []
    read = dataset._reader.read
    monkeypatch.setattr(
        dataset._reader, "read", lambda what, keys: gathers.append(len(keys)) or read(what, keys)
    )
    seeded = torch.Generator().manual_seed(0)
    batches = list(torch.utils.data.DataLoader(dataset, 4, shuffle=True, generator=seeded))
    assert gathers == [len(batch) for batch in batches] == [4, 4, 2]
    rows = sr.TransitionBatch.concatenate(batches)
    assert_tensors_of(rows[rows.key.argsort()], everything(buffer), torch)


@pytest.mark.parametrize(("kind", "method"), [("dataset", "spawn"), ("snapshot", QUICKEST)])
def test_a_loader_may_have_workers(torch, buffer, kind, method):
    options = {"num_workers": 1, "multiprocessing_context": method}
    loader = torch.utils.data.DataLoader(getattr(buffer, kind)(), 4, **options)
    assert_tensors_of(sr.TransitionBatch.concatenate(loader), everything(buffer), torch)


def test_torchs_own_datasets_may_wrap_ours(torch, buffer):
    data, dataset = torch.utils.data, buffer.dataset()
    for wrapped, keys in [
        (data.Subset(dataset, [7, 2]), [7, 2]),
        (data.ConcatDataset([dataset, dataset]), [*range(10)] * 2),
    ]:
        [batch] = data.DataLoader(wrapped, 20)
        assert_tensors_of(batch, buffer.get(keys), torch)


def test_a_collate_function_for_lists_of_rows_still_works(torch, buffer):
    [batch] = torch.utils.data.DataLoader(buffer.dataset(), 10, collate_fn=sr.TransitionBatch.stack)
    assert_same(batch, everything(buffer))


@pytest.mark.parametrize("how", ["stack", "concatenate"])
def test_joined_tensors_keep_their_device_and_gradients(torch, buffer, how):
    join, rows = getattr(sr.TransitionBatch, how), everything(buffer)
    assert_tensors_of(join([rows.to_torch()] * 2), join([rows] * 2), torch)
    assert join([rows.to_torch("meta")] * 2).obs.device.type == "meta"
    tensors = rows.to_torch()
    tensors.obs.requires_grad_()
    assert join([tensors] * 2).obs.requires_grad
    assert_same(join([tensors, rows]), join([rows] * 2))
    with pytest.raises(ValueError, match="shapes differ"):
        join([tensors, tensors.add_new_batch_dim(2)])


def test_a_worker_takes_a_bfloat16_reward(torch, make):
    from ..collect.clocks import Clock

    scale = torch.tensor(2.0, dtype=torch.bfloat16)
    options = {"workers": 0, "progress": False, "env_kwargs": {"scale": scale, "lengths": (1,)}}
    for policy in (
        {"policy": lambda *_: lambda *_: 0},
        {"vector_policy": lambda *_: lambda *_: np.zeros(1, int)},
    ):
        assert sr.fill(make(5, obs=sr.Field(1)), Clock, **options, **policy).mean_return == 20


@pytest.fixture
def is_pinned(torch, monkeypatch):
    """A stand-in for an accelerator, whose pinning is a copy that is remembered."""
    copies = []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda self: copies.append(self.clone()) or copies[-1]
    )
    return lambda array: any(np.shares_memory(np.asarray(array), x.numpy()) for x in copies)


@pytest.mark.parametrize("extra", ["cost", "is_pad", "pin_memory"])
@pytest.mark.parametrize("collate", [None, sr.TransitionBatch.stack])
def test_a_loader_pins_every_field(torch, make, is_pinned, extra, collate):
    buffer = make(obs={"a": (sr.Field(2),)}, extras={extra: sr.Field()})
    buffer.add({"a": ([1, 2],)}, 0, {"a": ([3, 4],)}, 5, True, **{extra: 7})
    [batch] = torch.utils.data.DataLoader(buffer.dataset(), 1, pin_memory=True, collate_fn=collate)
    assert_same(map_leaves(np.asarray, batch.asdict()), everything(buffer))
    assert batch[extra] == 7
    assert batch.returns(1) == 5
    for _, array in walk(batch.asdict()):
        assert is_pinned(array)
        assert type(array) is (np.ndarray if collate else torch.Tensor)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "multiprocessing_context": QUICKEST}])
def test_a_datasets_options_reach_the_loader(torch, buffer, workers):
    options = {"offsets": {"obs": [-1, 0, 2]}, "padding": "zero"}
    [batch] = torch.utils.data.DataLoader(buffer.dataset([9, 0, 4], **options), 3, **workers)
    assert batch.obs.tolist() == [[8, 9, 0], [0, 0, 2], [3, 4, 6]]
    assert batch.is_pad["obs"].nonzero().tolist() == [[0, 2], [1, 0]]


def test_varying_fields_and_jpeg_are_collated(torch, make):
    pytest.importorskip("simplejpeg")
    data, buffer = torch.utils.data, played(make, jpeg=True)
    for dataset in (buffer.snapshot(), data.ConcatDataset([buffer.dataset()])):
        rows = sr.TransitionBatch.concatenate(data.DataLoader(dataset, 5))
        assert (rows.action.tolist(), type(rows.lengths["said"])) == ([*range(12)], torch.Tensor)
        assert_played(rows)
