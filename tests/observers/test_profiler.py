from tests.observers.profiler_checks import *  # noqa: F403
from tests.support.processes import ROOT, forked_code


def test_on_sim():
    path = ROOT / "tests" / "observers" / "profiler_checks.py"
    arguments = [str(path), "--noconftest", "-o", "addopts=", "-p", "torch_dipu", "--tb=short"]
    forked_code(f"import pytest; assert pytest.main({arguments}) == 0", DIPU_VENDOR="sim")


def test_device_time_is_the_streams_and_profiling_hides_no_race():
    code = """
        import time, pytest, torch, torch_dipu
        from tests.vendors.sim.controls import held
        x, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
        with torch.profiler.profile() as profiler:
            with held(torch.cuda.current_stream()):
                x.amax(0)
                time.sleep(0.05)
        kernel, = (each for each in profiler.events() if each.name == "sim kernel: amax")
        assert kernel.time_range.elapsed_us() < 50_000

        with pytest.raises(RuntimeError, match="data race"), torch.profiler.profile():
            for _ in range(200):
                torch._foreach_mul_([x], 1)
            with torch.cuda.stream(side):
                x.amax(0)
    """
    forked_code(code, DIPU_VENDOR="sim")
