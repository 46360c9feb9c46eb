"""Process groups, where HCCL gives less than NCCL does."""

import pytest

STUCK = "a_collective_that_cannot_be_ended_loses_the_device_and_hangs_nothing"
JOBS = [
    ("a_death_is_noticed_long_before_the_timeout_and_the_job_goes_on", {}),
    ("another_groups_discarded_work_ends_that_group_too", {}),
    (STUCK, {"STAND_IN_CHIP": "Ascend910A"}),
    (STUCK, {"without": ["aclrtStreamAbort"]}),
    ("a_network_error_fails_the_group", {}),
    (
        "a_rank_may_leave_while_others_wait_and_a_refused_query_is_no_failure",
        {"STAND_IN_CHIP": "Ascend950PR_9599"},
    ),
    ("a_pairs_memory_determinism_and_the_all_to_all", {"STAND_IN_UNORDERED": 1}),
]


@pytest.mark.parametrize(("job", "settings"), JOBS)
def test_job(stand_in, job, settings):
    code = f"from tests.vendors.ascend.group_cases import run; run({job!r})"
    logs = stand_in(code, STAND_IN_DEVICES=3, **settings).stdout
    assert "stand-in:" not in logs, logs


@pytest.mark.parametrize(
    ("minutes", "settings", "limits"),
    [
        (10, {}, "600 0"),
        (300, {"STAND_IN_CHIP": "Ascend910A"}, "7200 17340"),
        (10, {"HCCL_CONNECT_TIMEOUT": 150, "HCCL_EXEC_TIMEOUT": 99}, "150 99"),
    ],
)
def test_hccls_limits_outlast_the_timeout_unless_set(stand_in, minutes, settings, limits):
    code = f"""
        import datetime, torch, torch.distributed as dist, torch_dipu
        from tests.vendors.ascend.controls import load
        timeout = datetime.timedelta(minutes={minutes})
        dist.init_process_group("nccl", None, timeout, 1, 0, dist.HashStore())
        dist.all_reduce(torch.ones(1, device="cuda"))
        print(load("hccl").stand_in_connect_timeout(), load("hccl").stand_in_execute_timeout())
    """
    assert stand_in(code, **settings).stdout.strip() == limits
