from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import apdepth
from apdepth.mono.building import tiny_pipeline
from apdepth.mono.pipeline_apdepth import NATIVE_PIXELS, processing_size, resize
from training.mini.sources import disparity_to_depth

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else []), *(["mps"] if torch.mps.is_available() else [])]
FORMS = {
    "pil": Image.fromarray,
    "list": lambda image: [image],
    "batch": lambda image: image[None],
    "float array": lambda image: image / 255,
    "16-bit array": lambda image: image.astype(np.uint16) * 257,
    "reversed view": lambda image: image[..., ::-1].copy()[..., ::-1],
    "tensor": lambda image: torch.tensor(image).permute(2, 0, 1),
    "float tensor batch": lambda image: (torch.tensor(image).permute(2, 0, 1)[None] / 255).requires_grad_(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_input_form_gives_the_same_depth(tiny, image, form):
    expected = tiny(image).prediction
    assert (expected.shape, expected.dtype) == ((1, 45, 75, 1), np.float32)
    assert expected.std() > 0.01
    assert_array_equal(tiny(FORMS[form](image)).prediction, expected)


def test_mixed_sizes_are_batched_and_equal_single_runs(tiny):
    rng = np.random.default_rng(1)
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in [(24, 33), (40, 17), (24, 33), (9, 9), (24, 33)]]
    batches = []
    with tiny.unet.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0]))):
        together = tiny(images, batch_size=4).prediction
    assert sorted(batches) == [1, 1, 3]
    for image, depth in zip(images, together, strict=True):
        assert_allclose(depth, tiny(image).prediction[0], atol=1e-4)
    assert [picture.size[::-1] for picture in tiny.image_processor.visualize_depth(together)] == [
        image.shape[:2] for image in images
    ]


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 1), (7, 9), (3, 3)])
@pytest.mark.parametrize("options", [{}, {"processing_resolution": 32}, {"pad": False}])
def test_any_size_comes_back(tiny, size, options):
    depth = tiny(np.full((*size, 3), 99, np.uint8), output_type="pt", **options).prediction
    assert depth.shape == (1, 1, *size)
    assert 0 <= depth.min() <= depth.max() <= 1


def test_padding_keeps_an_edge_in_place(monkeypatch):
    pipeline = tiny_pipeline()
    monkeypatch.setattr(pipeline, "encode", lambda pixels: torch.nn.functional.pixel_unshuffle(pixels[:, :1], 8))
    monkeypatch.setattr(pipeline, "predict_latent", lambda _, image_latent: image_latent)
    monkeypatch.setattr(pipeline, "decode", lambda latent: torch.nn.functional.pixel_shuffle(latent, 8))
    corner = np.zeros((47, 79), np.uint8)
    corner[43:, 75:] = 255
    assert_array_equal(pipeline(corner).prediction[0, ..., 0], corner / 255)


def test_processing_sizes():
    assert all(processing_size((600, width), 768)[1] == 768 for width in range(600, 3000))
    assert processing_size((375, 1242), None) == (375, 1242)
    assert 0.99 * NATIVE_PIXELS < np.prod(processing_size((6144, 8192), None)) <= NATIVE_PIXELS
    with pytest.raises(ValueError, match="past the limit"):
        processing_size((100, 100), 100_000)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_a_single_column_resamples_like_a_single_row(method):
    maps = torch.arange(40.0).view(1, 1, 10, 4)
    assert_allclose(resize(maps, (5, 1), method), resize(maps.mT.contiguous(), (1, 5), method).mT, atol=0.05)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 0.01), (torch.bfloat16, 0.05)])
def test_devices_and_dtypes_include_the_prior(tiny, visible_gpu, image, device, dtype, tolerance):
    pipeline = tiny_pipeline().to(device, dtype)
    assert (pipeline.prior.device.type, pipeline.prior.dtype) == (device, dtype)
    depth = pipeline(image).prediction
    assert depth.dtype == np.float32
    assert np.abs(depth - tiny(image).prediction).mean() < tolerance


def test_a_prior_that_overflows_a_float16_encoder_still_works(image):
    pipeline = tiny_pipeline()
    pipeline.prior.head.conv3.weight.data *= 3000
    pipeline.vae.encoder.conv_in.weight.data *= 1000
    expected = pipeline(image).prediction
    pipeline.to(dtype=torch.float16)
    with torch.no_grad():
        prior_map = pipeline.prior_map(torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1)
        assert not pipeline.vae.encoder(prior_map.half().expand(-1, 3, -1, -1)).isfinite().all()
    assert np.abs(pipeline(image).prediction - expected).mean() < 0.01
    assert pipeline.vae.dtype == torch.float16


def test_offloading_includes_the_prior(tiny, visible_gpu, image):
    pipeline = tiny_pipeline()
    pipeline.enable_model_cpu_offload(device=DEVICES[-1])
    assert hasattr(pipeline.prior, "_hf_hook")
    assert_allclose(pipeline(image).prediction, tiny(image).prediction, atol=5e-3)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("layer", ["prior.head.conv3", "vae.decoder.conv_out"])
def test_a_non_finite_prediction_is_an_error(image, layer, value):
    pipeline = tiny_pipeline()
    component, _, name = layer.partition(".")
    pipeline.components[component].get_submodule(name).bias.data.fill_(value)
    with pytest.raises(ValueError, match="not finite"):
        pipeline(image)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": []}, "number of images"),
        ({"image": 3}, "a file"),
        ({"image": np.zeros((3, 20, 20), np.uint8)}, "HxWxC"),
        ({"image": np.zeros((0, 20, 3), np.uint8)}, "shape"),
        ({"image": np.full((8, 8, 3), np.nan)}, "nan"),
        ({"image": torch.linspace(-1, 1, 192).view(3, 8, 8)}, "must lie in"),
        ({"processing_resolution": -1}, "processing resolution"),
        ({"batch_size": 0}, "batch_size"),
        ({"output_type": "pil"}, "output_type"),
        ({"resample_method": "area"}, "resample_method"),
    ],
)
def test_bad_arguments_are_named(tiny, image, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tiny(**{"image": image} | options)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest"])
def test_a_large_photo_is_resized_as_a_small_one_is(tiny, method):
    photo = apdepth.read_image(Path(__file__).parents[2] / "examples/cat.jpg").resize((2501, 1700))
    exact = resize(torch.tensor(np.array(photo)).permute(2, 0, 1)[None].float(), (60, 91), method)[0]
    assert_allclose(tiny.image_processor.resample(photo, (60, 91), method).float(), exact.round(), atol=1)


def test_allowing_for_noise_removes_the_bias_of_far_depth():
    depth = torch.tensor([1.0, 5, 10, 20]).repeat_interleave(30).view(1, 1, -1, 1).expand(-1, -1, -1, 3)
    plain, allowed = (disparity_to_depth(1 / depth, True, noise)[0, 0, ::30, 0] + 1 for noise in (0, 0.02))
    errors = 0.02 * torch.randn(100_000, generator=torch.Generator().manual_seed(0))
    expected = (1 / (0.1 + errors)).mean() - 1, (1 / (0.2 + errors)).mean() - 1
    assert_allclose(plain[2] / plain[1], 9 / 4, rtol=1e-4)
    assert_allclose(allowed[2] / allowed[1], expected[0] / expected[1], rtol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_normalized_depth_ignores_what_the_prior_leaves_open(seed):
    generator = torch.Generator().manual_seed(seed)
    depth = 2 + 6 * torch.rand(2, 1, 30, 40, generator=generator)
    scale, shift = 10 ** (seed - 2), seed
    exact = disparity_to_depth(scale / depth, true_zero=True)
    assert_allclose(exact, (depth - 5) / 3, atol=0.1)
    assert_allclose(
        disparity_to_depth(scale * (1 / depth + shift), False), disparity_to_depth(1 / depth, False), atol=1e-3
    )


def test_sky_is_farthest_and_does_not_flatten_the_scene():
    disparity = 1 / torch.linspace(2, 6, 60).expand(1, 1, 60, 60).clone()
    disparity[..., :30, :] = 0
    depth = disparity_to_depth(disparity, true_zero=True)
    assert_allclose(depth[..., :30, :], 1, atol=1e-5)
    assert -0.3 < depth[..., 30:, :].max() < 0.9


@pytest.mark.parametrize("level", [0.0, 3.0])
@pytest.mark.parametrize("true_zero", [False, True])
def test_a_constant_prior_stays_finite(level, true_zero):
    assert disparity_to_depth(torch.full((1, 1, 8, 8), level), true_zero).abs().max() <= 1.001
