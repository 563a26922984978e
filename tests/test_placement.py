"""Planning workers and trials from free resources and measured memory, without a Ray cluster."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tagc_dist import TagcError
from tagc_dist.config import load_settings
from tagc_dist.launch.placement import Node, count_free_slots, count_total_slots, needs, plan_workers
from tagc_dist.launch.trials import plan_trials
from tagc_dist.training.memory import MemoryBudget


def make_node(cpus, gpus=0, busy_cpus=0, busy_gpus=0, **memory):
    """Ray omits a resource whose amount is 0."""
    total = {"CPU": cpus, "GPU": gpus}
    available = {"CPU": cpus - busy_cpus, "GPU": gpus - busy_gpus}
    return Node(*({name: count for name, count in counts.items() if count} for counts in (total, available)), **memory)


@pytest.mark.parametrize(
    ("workers", "device", "nodes", "expected"),
    [
        (None, "auto", [make_node(8), make_node(4)], (1, 1, {"CPU": 8})),
        ((3, 3), "auto", [make_node(8), make_node(4)], (3, 3, {"CPU": 4})),
        (None, "auto", [make_node(0), make_node(16, 4), make_node(6, 1)], (5, 5, {"CPU": 4, "GPU": 1})),
        (None, "cpu", [make_node(16, 4)], (1, 1, {"CPU": 16})),
        ((2, 8), "cuda", [make_node(16, 4)], (2, 8, {"CPU": 4, "GPU": 1})),
        ((2, 2), "cuda", [make_node(64, 8)], (2, 2, {"CPU": 8, "GPU": 1})),
        ((1, 1), "cuda", [make_node(64, 8), make_node(32, 1)], (1, 1, {"CPU": 8, "GPU": 1})),
        (None, "auto", [make_node(2, 4)], (2, 2, {"CPU": 1, "GPU": 1})),
    ],
)
def test_workers_follow_the_clusters_gpus_and_share_its_cpus(workers, device, nodes, expected):
    assert plan_workers(workers, device, nodes)[:3] == expected


@pytest.mark.parametrize(
    ("workers", "node", "expected"),
    [
        (None, make_node(8, busy_cpus=1), (1, 1, {"CPU": 7})),
        ((2, 2), make_node(8, busy_cpus=0.5), (2, 2, {"CPU": 3})),
        ((2, 8), make_node(8, busy_cpus=1), (2, 7, {"CPU": 1})),
        (None, make_node(64, 8, busy_cpus=1), (8, 8, {"CPU": 7, "GPU": 1})),
        (None, make_node(64, 8, busy_cpus=16, busy_gpus=2), (6, 6, {"CPU": 8, "GPU": 1})),
        ((2, 8), make_node(64, 8, busy_cpus=3, busy_gpus=3), (2, 5, {"CPU": 8, "GPU": 1})),
        ((2, 2), make_node(8, busy_cpus=8), (2, 2, {"CPU": 1})),
    ],
)
def test_workers_are_planned_from_free_resources(workers, node, expected):
    assert plan_workers(workers, "auto", [node])[:3] == expected


@st.composite
def draw_node(draw):
    cpus = draw(st.integers(0, 64))
    gpus = draw(st.sampled_from([0, 1, 4, 8]))
    return make_node(cpus, gpus, draw(st.integers(0, cpus)), draw(st.integers(0, gpus)))


@given(st.lists(draw_node(), min_size=1, max_size=4), st.integers(1, 3), st.integers(0, 8), st.booleans())
def test_ray_train_never_asks_for_more_workers_than_are_free(nodes, min_workers, extra_workers, use_gpu):
    assume(count_free_slots(nodes, needs(use_gpu)) >= min_workers)
    plan = plan_workers((min_workers, min_workers + extra_workers), "cuda" if use_gpu else "cpu", nodes)
    requested_count = min(plan.most, count_total_slots(nodes, plan.resources))
    assert min_workers <= requested_count <= count_free_slots(nodes, plan.resources)


@pytest.mark.parametrize(
    ("workers", "device", "message"), [((3, 8), "auto", "more than the 2"), (None, "cuda", "no GPU")]
)
def test_more_than_the_cluster_has_is_refused(workers, device, message):
    with pytest.raises(TagcError, match=message):
        plan_workers(workers, device, [make_node(2, busy_cpus=1)])


def test_workers_divide_host_memory_but_not_gpu_memory():
    nodes = [
        make_node(0, host_memory=1),
        make_node(32, 4, host_memory=400, gpu_memory=80),
        make_node(8, 1, host_memory=150, gpu_memory=24),
        make_node(8, 1, busy_gpus=1, host_memory=2, gpu_memory=2),
    ]
    assert plan_workers(None, "cuda", nodes).memory == MemoryBudget(host=100, gpu=24)
    assert plan_workers((2, 2), "cuda", nodes).memory == MemoryBudget(host=150, gpu=24)
    assert plan_workers((1, 1), "cpu", nodes).memory == MemoryBudget(host=400, gpu=None)


@pytest.mark.parametrize(
    ("overrides", "node", "expected"),
    [
        ({}, make_node(8, busy_cpus=1, host_memory=70), (7, (1, 1, {"CPU": 1}, (10, None)))),
        ({"tune.parallel": 2}, make_node(8, busy_cpus=1, host_memory=70), (2, (1, 1, {"CPU": 3}, (35, None)))),
        ({"workers": [1, 4]}, make_node(4, busy_cpus=1, host_memory=60), (1, (1, 3, {"CPU": 1}, (20, None)))),
        (
            {"workers": 2, "tune.parallel": 2},
            make_node(64, 8, host_memory=400, gpu_memory=80),
            (2, (2, 2, {"CPU": 8, "GPU": 1}, (100, 80))),
        ),
    ],
)
def test_trials_are_planned_from_free_resources(overrides, node, expected):
    assert plan_trials(load_settings(overrides), [node]) == expected
