import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import DataError, SettingsError, plan_rows
from bridge.packing import optimal
from bridge.packing.plan import PLANNERS

caps = st.none() | st.integers(1, 5)


@st.composite
def problems(draw, most=60):
    capacity = draw(st.sampled_from([1, 2, 7, 20, 101, 2049, 32768]))
    return draw(st.lists(st.integers(1, capacity) | st.integers(1, -(-capacity // 3)), max_size=most)), capacity


def rows_of(plan):
    return [plan.rows[row].tolist() for row in range(len(plan))]


def assert_valid(plan, lengths, cap=None):
    assert sorted(plan.rows.values.tolist()) == list(range(len(lengths)))
    assert (np.add.reduceat(np.array(lengths)[plan.rows.values], plan.rows.offsets[:-1]) <= plan.capacity).all()
    assert all(1 <= count <= (cap or plan.capacity) for count in plan.rows.lengths)
    assert plan.lower_bound <= len(plan)


def fewest_by_search(lengths, capacity, cap):
    @functools.cache
    def search(placed, rows):
        if placed == len(lengths):
            return len(rows)
        choices = [*rows, (0, 0)]
        return min(
            search(placed + 1, tuple(sorted([*rows[:at], (used + lengths[placed], held + 1), *rows[at + 1 :]])))
            for at, (used, held) in enumerate(choices)
            if used + lengths[placed] <= capacity and held < (cap or capacity)
        )

    return search(0, ())


@pytest.mark.parametrize("planner", PLANNERS)
@given(problems(), caps)
def test_every_sample_is_in_one_row_that_fits(planner, problem, cap):
    assert_valid(plan_rows(*problem, planner=planner, max_per_row=cap), problem[0], cap)


@given(problems())
def test_best_fit_fills_rows_as_one_sample_at_a_time_would(problem):
    lengths, capacity = problem
    used = []
    for length in sorted(lengths, reverse=True):
        if fitting := [total for total in used if total + length <= capacity]:
            used[used.index(max(fitting))] += length
        else:
            used.append(length)
    assert sorted(sum(lengths[i] for i in row) for row in rows_of(plan_rows(lengths, capacity))) == sorted(used)


@given(problems(most=8), caps)
def test_the_bound_is_true_and_optimal_is_never_worse_than_best_fit(problem, cap):
    quick, best = (plan_rows(*problem, planner=name, max_per_row=cap) for name in ("best-fit", "optimal"))
    assert quick.lower_bound <= best.lower_bound <= fewest_by_search(*problem, cap) <= len(best) <= len(quick)


@pytest.mark.parametrize("scale", [1, 100])
def test_optimal_solves_a_case_that_best_fit_does_not(scale):
    lengths = np.repeat([51, 27, 26, 23], [60, 60, 60, 120]) * scale
    plan = plan_rows(lengths, 100 * scale, planner="optimal")
    assert_valid(plan, lengths)
    assert (len(plan_rows(lengths, 100 * scale)), len(plan), plan.fill) == (110, 90, 1.0)


@pytest.mark.parametrize(("limit", "value"), [("MAX_PIVOTS", 1), ("MAX_ROUNDS", 1), ("MAX_PASSES", 2)])
def test_optimal_gives_a_sound_plan_when_its_work_runs_out(monkeypatch, limit, value):
    lengths = np.random.default_rng(0).integers(15, 50, 2000)
    unlimited = plan_rows(lengths, 100, planner="optimal", max_per_row=4)
    monkeypatch.setattr(optimal, limit, value)
    plan = plan_rows(lengths, 100, planner="optimal", max_per_row=4)
    assert_valid(plan, lengths, 4)
    assert plan.lower_bound <= len(unlimited) < len(plan) <= len(plan_rows(lengths, 100, max_per_row=4))


def test_a_cap_that_binds_does_not_leave_the_shortest_samples_in_rows_of_their_own():
    lengths = np.random.default_rng(0).lognormal(3, 1.2, 20_000).astype(int).clip(1, 4096)
    plan = plan_rows(lengths, 4096, max_per_row=100)
    assert_valid(plan, lengths, 100)
    assert len(plan) <= 1.03 * plan.lower_bound


def test_in_order_starts_a_row_when_the_next_sample_does_not_fit():
    assert rows_of(plan_rows([4, 6, 3, 8, 1, 1], 10, planner="in-order")) == [[0, 1], [2], [3, 4, 5]]
    assert rows_of(plan_rows([1] * 5, 10, planner="in-order", max_per_row=2)) == [[0, 1], [2, 3], [4]]


def test_the_seed_decides_the_order_and_rows_are_not_sorted_by_length():
    lengths = np.random.default_rng(0).integers(1, 101, 3000)
    plan = plan_rows(lengths, 100, seed=1)
    assert rows_of(plan) == rows_of(plan_rows(lengths, 100, seed=1)) != rows_of(plan_rows(lengths, 100, seed=2))
    longest = [lengths[row].max() for row in rows_of(plan)]
    assert abs(np.corrcoef(longest, np.arange(len(plan)))[0, 1]) < 0.1


@pytest.mark.parametrize("lengths", [[3, 11], [0], [-1], [1.5], [[1]]])
def test_lengths_that_cannot_be_placed_are_refused(lengths):
    with pytest.raises(DataError):
        plan_rows(lengths, 10)


@pytest.mark.parametrize("settings", [{"planner": "bestfit"}, {"max_per_row": 0}, {"seed": -1}, {"capacity": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(SettingsError):
        plan_rows([1], **{"capacity": 10, **settings})


def test_the_lengths_of_squad_pack_to_the_known_figures(shared):
    histogram = np.loadtxt(shared / "data/squad11_train_lengths.csv", int, delimiter=",", skiprows=1)
    lengths = np.repeat(*histogram.T)
    assert len(plan_rows(lengths, 384)) <= 40_631
    plan = plan_rows(lengths, 384, planner="optimal")
    assert_valid(plan, lengths)
    assert plan.lower_bound == 40_195 <= len(plan) <= 40_200
