"""Working on a camera's bytes gives what working on its floats does."""

import pytest
import torch
from torch.testing import assert_close

from unity_rl.errors import BadInputError
from unity_rl.networks import pixels
from unity_rl.networks.visual import ImageEncoder, PooledImageEncoder


@pytest.mark.parametrize("kind", [ImageEncoder, PooledImageEncoder])
@pytest.mark.parametrize("shape", [(1, 20, 20), (3, 24, 40), (9, 84, 84)])
def test_an_encoder_reads_bytes_as_it_reads_floats(kind, shape):
    torch.manual_seed(0)
    encoder, images = kind(shape), torch.randint(256, (5, *shape), dtype=torch.uint8)
    assert pixels.suits_patches(images, encoder.convolutions[0])
    weights, results = torch.randn(encoder.size), []
    for inputs in (images, images / 255):
        features = encoder(inputs, None)
        results.append([features, *torch.autograd.grad((features @ weights).sum(), list(encoder.parameters()))])
    assert_close(*results, atol=2e-3, rtol=2e-3)


def test_frames_in_several_chunks_give_the_gradients_of_one_chunk(monkeypatch):
    torch.manual_seed(0)
    encoder, images = PooledImageEncoder((3, 24, 24)), torch.randint(256, (7, 3, 24, 24), dtype=torch.uint8)
    weights, results = torch.randn(encoder.size), []
    for at_once in (7, 3):
        monkeypatch.setattr(pixels, "BYTES_AT_ONCE", at_once * images[0].numel())
        results.append(torch.autograd.grad((encoder(images, None) @ weights).sum(), list(encoder.parameters())))
    assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_second_derivative_is_refused_and_not_silently_wrong():
    encoder = ImageEncoder((3, 24, 24))
    features = encoder(torch.ones(2, 3, 24, 24, dtype=torch.uint8), None)
    with pytest.raises(BadInputError, match="second derivative"):
        torch.autograd.grad(features.sum(), list(encoder.parameters()), create_graph=True)


def test_shifts_reach_every_offset_and_repeat_the_edge():
    torch.manual_seed(0)
    image = torch.arange(25, dtype=torch.uint8).view(1, 1, 5, 5)
    shifted = pixels.random_shift(image.expand(200, 2, 5, 5), 1)
    places = torch.arange(5)
    expected = {
        tuple(image[0, 0, (places + down).clamp(0, 4)][:, (places + right).clamp(0, 4)].flatten().tolist()) * 2
        for down in (-1, 0, 1)
        for right in (-1, 0, 1)
    }
    assert {tuple(one.flatten().tolist()) for one in shifted} == expected
