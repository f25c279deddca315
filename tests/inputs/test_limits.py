"""The memory and cores of a container or a SLURM job, from control groups that the tests write themselves."""

import numpy as np
import psutil
import pytest

import hgw
from hgw._execution import memory
from hgw._execution.pool import count_workers
from oracles import cells_at

MIB = 2**20


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    for name in ("HGW_FREE_MEMORY", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    def write(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("own", "folder", "limit", "in_use", "unlimited"),
    [
        ("0::/", ".", "memory.max", "anon", "max"),
        ("0::/slurm/job_7/step_0", "slurm/job_7", "memory.max", "anon", "max"),
        (
            "3:cpu:/\n2:memory:/slurm/job_7/step_0",
            "memory/slurm/job_7",
            "memory.limit_in_bytes",
            "total_rss",
            2**63,
        ),
        ("2:memory:/docker/4f1e", "memory", "memory.limit_in_bytes", "total_rss", 2**63),
    ],
)
def test_the_tightest_group_counts_less_what_is_in_use(control_groups, own, folder, limit, in_use, unlimited):
    stat = f"{in_use} {20 * MIB}\nfile {70 * MIB}"
    files = {
        f"{folder}/{limit}": 100 * MIB,
        f"{folder}/memory.stat": stat,
        f"{folder}/step_0/{limit}": unlimited,
    }
    control_groups(own, files)
    assert memory.available_bytes() == 80 * MIB


def test_a_slurm_job_without_control_groups_has_its_allocation(control_groups, monkeypatch):
    assert memory.available_bytes() > 200 * MIB
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(psutil.Process().memory_info().rss // MIB + 100))
    assert memory.available_bytes() == pytest.approx(100 * MIB, abs=10 * MIB)


def test_the_user_can_overrule_the_guard(control_groups, monkeypatch):
    adata = cells_at(np.random.default_rng(0).random((100, 2)))
    control_groups("0::/", {"memory.max": 1000, "memory.stat": "anon 0"})
    with pytest.raises(MemoryError, match="HGW_FREE_MEMORY=inf"):
        hgw.pp.lift_hypergraph(adata)
    for size in ("inf", "2GB"):
        monkeypatch.setenv("HGW_FREE_MEMORY", size)
        assert "hypergraph" in hgw.pp.lift_hypergraph(adata, copy=True).uns
    monkeypatch.setenv("HGW_FREE_MEMORY", "plenty")
    with pytest.raises(ValueError, match="HGW_FREE_MEMORY must be a size"):
        hgw.pp.lift_hypergraph(adata)


def test_threads_follow_the_quota_and_the_allocation(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 6)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)
    assert [count_workers(n_jobs) for n_jobs in (None, -2, 9)] == [6, 5, 9]
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert [count_workers(n_jobs) for n_jobs in (None, -2, 9)] == [3, 2, 9]
