import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import apdepth
from tests.training.runs import ROOT, changed, contents, flags, logged, train, weights


def kill(folder, function, call):
    command = [sys.executable, "-m", "tests.training.killed_run", function, str(call)]
    result = subprocess.run([*command, *flags(folder, resume_from_checkpoint="latest")], cwd=ROOT, capture_output=True)
    assert result.returncode == -signal.SIGKILL, result.stderr.decode()
    return sorted(path.name for path in folder.glob("checkpoint-*"))


def test_a_killed_run_resumes_to_the_same_weights(smoke_run, tmp_path):
    """In smoke.yaml the decoder starts at step 3, an epoch has 4 steps, and every second step is saved."""
    assert kill(tmp_path, "apdepth.training.checkpoints:save_file", call=2) == ["checkpoint-2"]
    assert list(tmp_path.glob(".partial-*/unet"))
    assert kill(tmp_path, "training.train_sdwt:objective", call=8) == ["checkpoint-2", "checkpoint-4"]
    train(tmp_path, resume_from_checkpoint="latest")
    assert not changed(weights(tmp_path), weights(smoke_run))
    assert not changed(weights(tmp_path / "best"), weights(smoke_run / "best"))
    assert not list(tmp_path.glob(".partial-*"))


def test_two_processes_give_the_same_update_as_one(smoke_run, tmp_path, free_port):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port}", "training/train_sdwt.py"]
    environment = os.environ | {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    result = subprocess.run(
        [*launch, *flags(tmp_path)], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert "on 2 cpu process(es)" in result.stdout

    # Adam's first moments are the gradients themselves, which its normalised update could hide.
    for file in ("optimizer.safetensors", "vae/diffusion_pytorch_model.safetensors"):
        two, one = (load_file(run / "checkpoint-8" / file) for run in (tmp_path, smoke_run))
        assert any("decoder." in name for name in two)
        torch.testing.assert_close(two, one, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(weights(tmp_path), weights(smoke_run), rtol=1e-4, atol=1e-6)
    for tag in ("train/loss", "val/toy/abs_rel"):
        assert logged(tmp_path)[tag] == pytest.approx(logged(smoke_run)[tag], rel=1e-4)


def test_an_earlier_checkpoint_resumes_in_a_new_folder(smoke_run, tmp_path):
    train(tmp_path, resume_from_checkpoint=smoke_run / "checkpoint-6")
    assert not changed(weights(tmp_path), weights(smoke_run))


def test_a_lora_resumes_on_the_weights_that_it_started_from(smoke_run, tmp_path):
    options = {"lora_rank": 2, "decoder_start_step": None, "max_train_steps": 3, "lr_decay_steps": 3}
    whole = train(tmp_path / "whole", **options, init_checkpoint=smoke_run, validation_steps=1)
    train(tmp_path / "halves", **options | {"max_train_steps": 2}, init_checkpoint=smoke_run)
    halves = train(tmp_path / "halves", **options, resume_from_checkpoint="latest")
    assert not changed(weights(whole), weights(halves))


def test_init_checkpoint_takes_weights_only(smoke_run, tmp_path):
    run = train(tmp_path, init_checkpoint=smoke_run / "checkpoint-4", max_train_steps=1)
    assert logged(run)["train/learning_rate"] == {1: 0}
    assert not changed(weights(run), weights(smoke_run / "checkpoint-4"))
    steps = [value for key, value in load_file(run / "checkpoint-1/optimizer.safetensors").items() if "/step" in key]
    assert set(map(int, steps)) == {1}


@pytest.fixture
def finished(smoke_run, tmp_path):
    return shutil.copytree(smoke_run, tmp_path / "run")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"resume_from_checkpoint": None}, "not empty"),
        ({"resume_from_checkpoint": "checkpoint-4"}, "would overwrite"),
        ({"resume_from_checkpoint": "checkpoint-5"}, "not a checkpoint"),
        ({"learning_rate": 0.5}, "learning_rate was 0.001"),
        ({"gradient_accumulation_steps": 3}, "effective batch size was 4"),
        ({"max_train_steps": 5}, "already past"),
    ],
)
def test_an_existing_run_is_never_overwritten_by_accident(finished, changes, cause):
    before = contents(finished)
    with pytest.raises((ValueError, OSError), match=cause):
        train(finished, **{"resume_from_checkpoint": "latest"} | changes)
    assert contents(finished) == before


def test_latest_does_not_start_over_in_a_folder_that_holds_something_else(finished, tmp_path):
    for checkpoint in finished.glob("checkpoint-*"):
        shutil.rmtree(checkpoint)
    for folder, cause in [(finished, "finished model"), (tmp_path, "not empty")]:
        with pytest.raises(FileExistsError, match=cause):
            train(folder, resume_from_checkpoint="latest")


def test_a_damaged_or_newer_checkpoint_is_named(finished):
    state = finished / "checkpoint-8/training_state.json"
    for text, cause in [(json.dumps({"format_version": 99}), "Upgrade"), ("{", "damaged")]:
        state.write_text(text)
        with pytest.raises(ValueError, match=cause):
            train(finished, resume_from_checkpoint="latest")


def test_moved_data_is_resumed_and_changed_data_is_not(tmp_path, own_data):
    train(tmp_path / "run", train_data_dir=own_data, max_train_steps=1)
    resumed = {"train_data_dir": own_data.rename(tmp_path / "moved"), "resume_from_checkpoint": "latest"}
    assert (train(tmp_path / "run", **resumed, max_train_steps=2) / "checkpoint-2").exists()
    shutil.copy(tmp_path / "moved/depth/0.npy", tmp_path / "moved/depth/2.npy")
    with pytest.raises(ValueError, match="data's digest"):
        train(tmp_path / "run", **resumed)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_a_run_whose_base_was_replaced_resumes_on_a_copy_of_the_old_one(smoke_run, tmp_path, lora_rank):
    base, run = shutil.copytree(smoke_run, tmp_path / "base"), tmp_path / "run"
    settings = {"lora_rank": lora_rank, "decoder_start_step": None, "resume_from_checkpoint": "latest"}
    train(run, **settings, pretrained_model_name_or_path=base, max_train_steps=1)
    state = json.loads((run / "checkpoint-1/training_state.json").read_text())
    del state["config"]["loss_weights"]["edge_loss"]  # As 0.1.0 wrote it.
    (run / "checkpoint-1/training_state.json").write_text(json.dumps(state))

    replacement = apdepth.load(base, device="cpu", tuned=False)
    replacement.prior.head.conv3.bias.data += 1
    replacement.save_pretrained(base)
    with pytest.raises(ValueError, match="frozen weights' digest"):
        train(run, **settings, pretrained_model_name_or_path=base, max_train_steps=2)
    assert (
        train(run, **settings, pretrained_model_name_or_path=smoke_run, max_train_steps=2) / "checkpoint-2"
    ).exists()
