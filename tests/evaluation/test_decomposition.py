import pytest
import torch

from sanain_fast.evaluation import decompose_affine


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_any_affine_map_is_rigid_maps_and_uniaxial_scalings(n):
    identity = torch.eye(n + 1, dtype=torch.float64)
    for trial in range(30):
        matrix = identity.clone()
        if trial:  # the first has only equal singular values
            matrix[:n] = torch.randn(n, n + 1) * 10 ** torch.empty(n + 1).uniform_(-2, 2)
        factors = decompose_affine(matrix.numpy())
        assert len(factors) == 2 * n + 1
        torch.testing.assert_close(torch.linalg.multi_dot(factors), matrix)
        for rigid in factors[::2]:
            torch.testing.assert_close(rigid[:n, :n].T @ rigid[:n, :n], identity[:n, :n])
            assert rigid[n].equal(identity[n])
        for scaling in factors[1::2]:
            assert scaling[0, 0] > 0 and scaling.flatten()[1:].equal(identity.flatten()[1:])


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[1, 0, 0], [0, 1, 0]], "shape"),
        ([[1, 2, 0], [2, 4, 0], [0, 0, 1]], "invertible"),
        ([[1, 2], [3, 4]], "end in the row"),
        ([[float("nan"), 0], [0, 1]], "finite"),
    ],
)
def test_bad_input(matrix, cause):
    with pytest.raises(ValueError, match=cause):
        decompose_affine(matrix)
