import pytest
import torch
from torch.testing import assert_close

from apdepth.training.muon import ConvMuon
from apdepth.training.run import Run
from training.mini.loop import MiniConfig, fit


def as_matrix(kernel):
    return kernel.detach().movedim(1, -1).flatten(1).clone()


def test_it_takes_the_steps_and_keeps_the_state_of_torchs_muon():
    torch.manual_seed(0)
    weights = [torch.randn(shape) for shape in [(8, 4, 3, 3), (8, 4, 3, 3), (8, 36), (40, 6), (40, 6)]]
    weights[1] = weights[1].to(memory_format=torch.channels_last)
    starts, matrices = ([as_matrix(weight) for weight in weights] for _ in range(2))
    ours = ConvMuon(weights, lr=0.1, weight_decay=0.2)
    theirs = torch.optim.Muon(matrices, lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for scale, (weight, matrix) in enumerate(zip(weights, matrices, strict=True), 1):
            weight.grad = scale * torch.randn_like(weight)
            matrix.grad = as_matrix(weight.grad)
        ours.step()
        theirs.step()
    for weight, matrix, start in zip(weights, matrices, starts, strict=True):
        assert (as_matrix(weight) - matrix).norm() < 0.02 * (matrix - start).norm()  # torch's works in bfloat16.
        assert_close(ours.state[weight], theirs.state[matrix])


def train(folder, stop=None, poisoned=None, **settings):
    settings |= {"max_train_steps": 9, "learning_rate": 0.1, "checkpointing_steps": 4, "report_to": None}
    run = Run(MiniConfig(output_dir=folder, resume_from_checkpoint="latest", **settings))
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 1).requires_grad_(False), torch.nn.Conv2d(4, 8, 3))

    def loss_of(parallel, number):
        if number == stop:
            raise KeyboardInterrupt
        images = torch.randn(2, 4, 5, 5, generator=torch.Generator().manual_seed(number))
        return parallel(images).square().mean() * (torch.inf if number == poisoned else 1)

    fit(run, model, run.batch_numbers, loss_of, lambda folder: None)
    return torch.cat([weight.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_run_that_stopped_or_diverged_resumes_to_equal_an_unbroken_one(tmp_path, accumulation):
    settings = {"gradient_accumulation_steps": accumulation}
    whole = train(tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", stop=6 * accumulation, **settings)
    with pytest.raises(ValueError, match="update 8 is not finite"):
        train(tmp_path / "broken", poisoned=7 * accumulation, **settings)
    assert torch.equal(train(tmp_path / "broken", **settings), whole)
