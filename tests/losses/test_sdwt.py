import doctest

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from apdepth.losses import sdwt, sdwt_loss, sinkhorn_compiled, windows
from apdepth.losses.sdwt_plain import plain_sdwt_loss
from apdepth.losses.sdwt_settings import SdwtSettings
from apdepth.losses.sinkhorn import tensor_sums
from tests.losses.goldens import VALUES, assert_golden, case

PUBLISHED_NAMES = {"transport_iter": "iterations", "transport_tau": "temperature", "charbonnier_eps": "epsilon"}


def plain(*maps, **settings):
    return plain_sdwt_loss(*maps, SdwtSettings(**settings))


@pytest.fixture(params=["compiled", "tensors", "tensors as on a GPU"])
def fast(request, monkeypatch):
    if request.param != "compiled":
        monkeypatch.setattr(sdwt, "_compiled_sums", lambda: tensor_sums)
    if request.param == "tensors as on a GPU":
        for table in (windows._CHUNK, windows._PADDING_WORTH_A_CHUNK):
            monkeypatch.setitem(table, "cpu", table["gpu"])
    return sdwt_loss


def check_golden(loss, name):
    golden = VALUES["sdwt"][name]
    maps = case(f"in.{golden['input']}")
    settings = {PUBLISHED_NAMES.get(key, key): value for key, value in golden["settings"].items()}
    assert_golden(loss(*maps, **settings), golden["value"], [(maps[0], f"sdwt.{name}.grad")])


def value_and_gradient(loss, prediction, *others, **settings):
    prediction = prediction.detach().requires_grad_()
    value = loss(prediction, *others, **settings)
    (3 * value).backward()
    return value.item(), prediction.grad.double()


def assert_matches_oracle(loss, prediction, target, mask, **settings):
    value, gradient = value_and_gradient(loss, prediction, target, mask, **settings)
    true_value, true_gradient = value_and_gradient(plain, prediction.double(), target.double(), mask, **settings)
    assert value == pytest.approx(true_value, rel=1e-4, abs=1e-6)
    assert (gradient - true_gradient).norm() <= 1e-3 * true_gradient.norm() + 1e-7


@pytest.mark.parametrize("name", VALUES["sdwt"])
def test_golden(fast, name):
    check_golden(fast, name)


@pytest.mark.parametrize("name", VALUES["sdwt"])
def test_the_oracle_matches_the_golden(name):
    check_golden(plain, name)


@pytest.mark.parametrize("seed", range(16))
def test_random_maps_and_settings_match_the_oracle(fast, seed):
    draw = np.random.default_rng(seed)
    torch.manual_seed(seed)
    target = torch.rand(2, 1, *draw.integers(1, 15, 2)).round() * draw.choice([0.1, 2, 30])
    prediction = target + torch.randn_like(target) * draw.choice([0.05, 1, 30])
    settings = {"window_size": int(draw.integers(2, 6)), "iterations": int(draw.integers(1, 11))}
    settings |= {"temperature": draw.choice([0.03, 0.1, 1]), "spatial_weight": draw.choice([0, 0.15, 2])}
    settings |= {name: draw.random() < 0.75 for name in ("debiased", "shifted_windows", "support_weighted")}
    assert_matches_oracle(fast, prediction, target, torch.rand_like(target) < draw.choice([0.1, 0.6, 1]), **settings)


@pytest.mark.parametrize("iterations", [10, 60])
def test_one_pixel_against_all_others(fast, iterations):
    """The scalings drift fastest here: nearly all mass must cross a gap that the kernel cannot hold."""
    target = torch.full((1, 1, 5, 5), 30.0)
    target[..., 0, 0] = 0
    assert_matches_oracle(fast, 30 - target + torch.linspace(0, 0.2, 5), target, target >= 0, iterations=iterations)


def test_many_chunks_threads_and_strided_input(fast, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(sinkhorn_compiled, "_WINDOWS_PER_THREAD", 10)
    torch.manual_seed(0)
    prediction, target = torch.rand(2, 1, 1, 100, 75).mT
    mask = torch.rand_like(target) < torch.where(torch.arange(100) < 75, 1, 0.2)
    assert_matches_oracle(fast, prediction, target, mask)


def test_the_value_needs_no_gradient(fast):
    maps = case("in.odd")
    with torch.no_grad():
        assert fast(*maps).item() == pytest.approx(VALUES["sdwt"]["odd"]["value"], rel=1e-4)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_diverged_prediction_is_not_hidden(fast, fault):
    prediction, target, mask = case("in.dense")
    assert not fast(prediction.index_fill(-1, torch.tensor(3), fault), target, mask).isfinite()


def test_waits_for_the_device_do_not_grow_with_chunks_or_groups(monkeypatch):
    """Every operation whose result the host must read, in the form that a GPU runs."""
    waits, to_list = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda values: waits.append("tolist") or to_list(values))
    monkeypatch.setitem(windows._CHUNK, "cpu", 5000)

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
            reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
            if operation is torch.ops.aten.index.Tensor:  # Only a mask makes the size of its result unknown.
                reads_values = any(index.dtype == torch.bool for index in arguments[1] if index is not None)
            if reads_values:
                waits.append(operation.__name__)
            return operation(*arguments, **(options or {}))

    torch.manual_seed(0)
    prediction, target = torch.rand(2, 1, 1, 40, 40)
    mask = torch.rand_like(target) < torch.linspace(0, 1.3, 40)
    assert len(list(windows.window_chunks(mask, SdwtSettings(), torch.float32))) > 8
    waits.clear()
    with Recorder():
        tensor_sums(prediction, target, mask, SdwtSettings(), with_gradient=True)
    assert waits == ["nonzero.default", "bincount.default", "tolist"]


@pytest.mark.parametrize(
    "setting",
    [{"window_size": 1}, {"iterations": 0}, {"iterations": 2.5}, {"temperature": 0}, {"spatial_weight": -1}],
)
def test_invalid_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        sdwt_loss(*case("in.odd"), **setting)


def test_the_docstring_example():
    assert doctest.testmod(sdwt) == (0, 2)
