import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sanain_fast.data.sources import digits
from sanain_fast.nn import FourierMellin, LogSpectrum

IMAGES = [(2, 3, 8, 8), (1, 1, 7, 10), (2, 1, 38, 38)]
VOLUMES = [(2, 2, 4, 5, 6), (1, 1, 1, 2, 3)]
CASES = [(LogSpectrum(), shape) for shape in IMAGES + VOLUMES]
CASES += [(LogSpectrum(symmetric=False), IMAGES[0]), *((FourierMellin(), each) for each in IMAGES)]
LAYERS = [LogSpectrum(), FourierMellin()]


@pytest.mark.parametrize("shape", IMAGES + VOLUMES)
def test_it_is_numpys_centred_log_magnitude(shape):
    x, axes = torch.rand(shape, dtype=torch.float64), tuple(range(2, len(shape)))
    expected = np.log1p(np.abs(np.fft.fftshift(np.fft.fftn(x.numpy(), axes=axes), axes)))
    assert_close(LogSpectrum(symmetric=False)(x), torch.from_numpy(expected))
    for axis in axes:
        if shape[axis] % 2 == 0:
            expected = (expected + np.roll(expected, -1, axis)) / 2
    assert_close(LogSpectrum()(x), torch.from_numpy(expected))


@pytest.mark.parametrize(("layer", "shape"), [*CASES, (LogSpectrum(), (1, 3, 224, 224))])
def test_circular_shifts_change_nothing(layer, shape):
    x, axes = torch.rand(shape), tuple(range(2, len(shape)))
    y = layer(x)
    assert y.shape == shape and y.std() > 0.01
    for _ in range(5):
        moved = x.roll(torch.randint(-40, 40, (len(axes),)).tolist(), axes)
        assert_close(layer(moved), y, rtol=0, atol=1e-4)


@pytest.mark.parametrize("shape", IMAGES + VOLUMES)
def test_the_spectrum_turns_and_flips_with_its_input(shape):
    x, layer = torch.rand(shape), LogSpectrum()
    assert_close(layer(x.rot90(1, (2, -1))), layer(x).rot90(1, (2, -1)), rtol=0, atol=1e-4)
    assert_close(layer(x.flip(-1)), layer(x).flip(-1), rtol=0, atol=1e-4)


@pytest.mark.parametrize("size", [9, 38])
def test_fourier_mellin_ignores_quarter_turns_and_contrast(size):
    x, layer = torch.rand(2, 1, size, size), FourierMellin()
    assert_close(layer(3 * x.rot90(1, (2, 3))), layer(x), rtol=0, atol=1e-4)


def turned_and_scaled(x, degrees, factor):
    (height, width), angle = x.shape[2:], np.radians(degrees)
    cos, sin = np.cos(angle) / factor, np.sin(angle) / factor
    matrix = x.new_tensor([[cos, -sin * height / width, 0], [sin * width / height, cos, 0]])
    grid = F.affine_grid(matrix.expand(len(x), 2, 3), x.shape, align_corners=False)
    return F.grid_sample(x, grid, align_corners=False)


@pytest.mark.parametrize("frame", [(38, 38), (40, 56)])
def test_fourier_mellin_nearly_ignores_rotation_and_scale(frame):
    split = digits.upright()
    x, labels = split.batch(np.random.default_rng(0).permutation(len(split))[:50])
    x = F.pad(x, [(side - 28) // 2 for side in frame[::-1] for _ in range(2)])
    others = x[torch.multinomial((labels[:, None] != labels).float(), 1)[:, 0]]

    def moves(layer, changed):
        """How far the spectrum moves, as a share of the way to a digit of another class."""
        still, *moved = (layer(each).flatten(1) for each in (x, changed, others))
        near, far = (((y - still).norm(dim=1) / still.norm(dim=1)).mean() for y in moved)
        return near / far

    for degrees, factor, bound in ((45, 1, 0.5), (0, 0.8, 0.6), (0, 1.25, 0.6)):
        changed = turned_and_scaled(x, degrees, factor)
        assert moves(FourierMellin(), changed) < bound * min(1, moves(LogSpectrum(), changed))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("value", [0.0, 1e-30, 1.0])
def test_blank_images_have_finite_gradients(layer, value):
    x = torch.full((1, 1, 8, 8), value, requires_grad=True)
    y = layer(x)
    y.backward(torch.randn_like(y))
    assert y.isfinite().all() and x.grad.isfinite().all()


@pytest.mark.parametrize("layer", LAYERS)
def test_gradcheck(layer):
    x = torch.rand(1, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, x)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_half_input(layer, dtype):
    x = (100 * torch.rand(1, 1, 38, 38)).to(dtype)  # its sum overflows float16
    expected = layer(x.float())
    with torch.autocast("cpu", dtype):
        assert_close(layer(x.float()), expected)
        assert_close(layer(x), expected.to(dtype))


@pytest.mark.parametrize("layer", LAYERS)
def test_an_empty_batch(layer):
    assert layer(torch.rand(0, 1, 8, 8)).shape == (0, 1, 8, 8)


@pytest.mark.parametrize(
    ("layer", "x", "cause"),
    [
        (LogSpectrum(), torch.zeros(8, 8), "x must have shape"),
        (LogSpectrum(), torch.zeros(1, 1, 8, 8).byte(), "floating-point"),
        (FourierMellin(), torch.zeros(1, 1, 8, 8, 8), r"\[batch, channels, height, width\]"),
        (FourierMellin(), torch.zeros(1, 1, 3, 8), "at least 4×4"),
    ],
)
def test_bad_input(layer, x, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        layer(x)
