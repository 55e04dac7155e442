"""Small matrices. OpInfo has their usual forms."""

import pytest
import strop
import torch
from support import strictly
from torch import linalg, randn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("inference")


def factorisations(a, b):
    positive = a @ a.mT + torch.eye(a.shape[-1])
    return (
        linalg.solve(a, b),
        linalg.inv(a),
        linalg.det(a),
        linalg.lu(a[..., :-1]),
        linalg.qr(a[..., :-1, :]),
        torch.cholesky_solve(b, linalg.cholesky(positive)),
    )


@pytest.mark.parametrize("side", [2, 4])
def test_one_program_serves_any_batch(side):
    fast = strictly(factorisations, dynamic=False)
    for batch in (1, 37):
        a, b = randn(batch, side, side).double(), randn(side, 3).double()
        torch._dynamo.maybe_mark_dynamic(a, 0)
        assert_close(fast(a, b), factorisations(a, b))


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0])])
def test_a_singular_matrix_raises_pytorchs_own_error(function):
    good = torch.eye(3).repeat(4, 1, 1)
    bad = good.clone()
    bad[2, 1, 1] = 0
    for fast in (strictly(function), strop.compile(function, (good,), strict=True)):
        assert_close(fast(good), function(good))
        with pytest.raises(linalg.LinAlgError, match="Batch element 2"):
            fast(bad)


@pytest.mark.filterwarnings("ignore::strop.StropWarning")
@pytest.mark.parametrize(
    "function", [linalg.det, lambda a: linalg.slogdet(a)[1], lambda a: linalg.solve(a, a[0] ** 2)]
)
@torch.enable_grad()
def test_a_gradient_reads_the_saved_factors_as_eager_made_them(function):
    for a in (randn(3, 3).requires_grad_(), randn(3, 3).T.requires_grad_()):
        torch.compiler.reset()
        got, expected = (
            torch.autograd.grad(f(a).sum(), a) for f in (torch.compile(function, backend="strop"), function)
        )
        assert_close(got, expected)


def test_an_artifact_takes_the_forms_that_raise_nothing(tmp_path):
    a = randn(5, 3, 3) + 3 * torch.eye(3)
    with pytest.raises(strop.UnsupportedError, match="inv_ex"):
        strop.compile(linalg.inv, (a,)).save(tmp_path / "m.strop")
    strop.compile(lambda a: linalg.inv_ex(a)[0], (a,)).save(tmp_path / "m.strop")
    assert_close(strop.load(tmp_path / "m.strop")(a), linalg.inv(a))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_qr_of_tiny_and_huge_values(scale):
    a = randn(3, 4, 3) * scale
    q, r = strictly(linalg.qr)(a)
    assert_close((q, r / scale), (linalg.qr(a)[0], linalg.qr(a)[1] / scale))


def test_a_large_matrix_stays_in_pytorch():
    with pytest.warns(strop.StropWarning, match="fixed sides up to"):
        strop.compile(linalg.det, (randn(40, 40),))
