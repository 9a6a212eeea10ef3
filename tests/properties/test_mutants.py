"""Each workload with one slip: a mask dropped, `<` made `<=`, a bound shifted by one, or a stride swapped."""

import pytest

from .brute_force import Truth
from .judge import disagreements
from .mutants import LAUNCHES, WORKLOADS, mutants, original

MUTANTS = {name: case for workload in LAUNCHES for name, case in mutants(workload).items()}


@pytest.mark.parametrize("workload", sorted(path.stem for path in WORKLOADS.glob("*.py")))
def test_a_workload_is_clean_and_gives_the_outputs_of_brute_force(workload, tmp_path):
    assert Truth(original(workload)).clean
    assert not disagreements(original(workload), tmp_path)


@pytest.mark.parametrize("workload", LAUNCHES)
def test_some_mutant_of_each_workload_is_faulty(workload):
    assert any(not Truth(case).clean for case in mutants(workload).values())


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_reported_exactly_where_brute_force_finds_it_faulty(name, tmp_path):
    found = disagreements(MUTANTS[name], tmp_path, modes=["run"])
    assert not found, "\n".join([*found, str(MUTANTS[name])])
