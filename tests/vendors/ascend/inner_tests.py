"""Files named `*_checks.py` hold tests that run inside one process over the stand-in."""


def run_checks(stand_in, name, **settings):
    arguments = [f"tests/vendors/ascend/{name}_checks.py", "--noconftest", "-oaddopts=", "-q"]
    # A broken rule must reach stderr, where the fixture looks for it.
    arguments += ["--capture=no", "-pno:cacheprovider"]
    code = f"""
        import pytest, torch_dipu
        from tests.vendors.ascend.controls import live
        assert pytest.main({arguments}) == 0
        assert live()["descriptors"] == live()["executors"] == 0
    """
    return stand_in(code, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **settings)
