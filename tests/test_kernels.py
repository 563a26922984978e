from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from tagc_dist.model.kernels import log_partitions, sum_of_squared_scores, unit_rows

sizes = st.integers(1, 30)


def assert_same(kernel, plain, *shapes):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]
    found, expected = kernel(*inputs), plain(*inputs)
    upstream = torch.randn(expected.shape, generator=generator)
    both = [(one, torch.autograd.grad(one, inputs, upstream)) for one in (found, expected)]
    torch.testing.assert_close(*both, rtol=1e-3, atol=1e-3)


@given(sizes, st.integers(2, 30))
def test_unit_rows(rows, width):
    assert_same(unit_rows, normalize, (rows, width))


@given(sizes, st.integers(1, 200), sizes)
def test_log_partitions(queries, keys, width):
    offsets, weights = torch.linspace(-3, 9, keys), torch.linspace(0, 2, queries)
    with mock.patch("tagc_dist.devices.NUMBERS_IN_CACHE", 100):  # several runs of queries
        assert_same(
            lambda q, k: log_partitions(q, k, offsets, weights),
            lambda q, k: weights @ (q @ k.T + offsets).logsumexp(1),
            (queries, width),
            (keys, width),
        )


@given(sizes, sizes, st.sampled_from([1, 3, 30]))
def test_sum_of_squared_scores(queries, keys, width):
    assert_same(sum_of_squared_scores, lambda q, k: (q @ k.T).square().sum(1), (queries, width), (keys, width))


def test_a_row_of_zeros_has_no_direction_and_no_gradient():
    rows = torch.zeros(1, 3, requires_grad=True)
    unit = unit_rows(rows)
    unit.sum().backward()
    assert unit.tolist() == rows.grad.tolist() == [[0, 0, 0]]
