import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tagc_dist import devices
from tagc_dist.training.optimisers import OPTIMISERS
from tagc_dist.training.table import Table


def new_table(values, optimiser, averaging):
    return Table(values, OPTIMISERS[optimiser](values, 0.1), averaging)


def test_updating_every_row_is_adam():
    generator = torch.Generator().manual_seed(0)
    reference = torch.randn(5, 3, generator=generator).requires_grad_()
    table, adam = new_table(reference.detach().clone(), "adam", 0.9), torch.optim.Adam([reference], lr=0.1)
    for step in range(6):
        reference.grad = torch.randn(5, 3, generator=generator)
        table.update(torch.arange(5), reference.grad, step)
        adam.step()
    torch.testing.assert_close(table.values, reference.detach())


def test_the_row_wise_optimiser_is_adam_without_momentum_when_a_row_is_one_number(monkeypatch):
    monkeypatch.setattr(devices, "NUMBERS_IN_CACHE", 4)
    generator = torch.Generator().manual_seed(0)
    reference = torch.zeros(5, 1, requires_grad=True)
    table, adam = new_table(torch.zeros(5, 2), "rowwise", 0), torch.optim.Adam([reference], 0.1, (0.0, 0.999))
    for step in range(6):
        reference.grad = torch.randn(5, 1, generator=generator)
        table.update(torch.arange(5), reference.grad.repeat(1, 2), step)
        adam.step()
    torch.testing.assert_close(table.values, reference.detach().repeat(1, 2))


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("averaging", [0.0, 0.015, 0.5])
@given(touched=st.lists(st.sets(st.integers(0, 4), min_size=1), min_size=1, max_size=8))
def test_untouched_rows_rest_and_the_average_is_that_of_every_step(optimiser, averaging, touched):
    generator = torch.Generator().manual_seed(0)
    table, visited = new_table(torch.randn(5, 3, generator=generator), optimiser, averaging), []
    for step, rows in enumerate(touched):
        before = table.values.clone()
        table.update(torch.tensor(sorted(rows)), torch.randn(len(rows), 3, generator=generator), step)
        assert set((table.values != before).any(dim=1).nonzero()[:, 0].tolist()) == rows
        visited.append(table.values.clone())
    weights = torch.linspace(0, 1, len(touched) + 1).pow(1 / (averaging or 1)).diff()
    expected = torch.tensordot(weights, torch.stack(visited), dims=1) if averaging else visited[-1]
    torch.testing.assert_close(table.averaged(len(touched)), expected)


def test_the_average_holds_over_many_steps():
    table, steps = new_table(torch.zeros(1, 1), "rowwise", 0.04), 3000
    for step in range(steps):
        table.update(torch.arange(1), -torch.ones(1, 1), step)  # each adds the learning rate
    assert table.averaged(steps).item() == pytest.approx(0.1 * steps * 25 / 26, rel=1e-3)
