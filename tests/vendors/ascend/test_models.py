from tests.vendors.ascend.inner_tests import run_checks


def test_models_train_and_generate_with_no_fallback(stand_in):
    run_checks(stand_in, "model", DIPU_ON_FALLBACK="ERROR")
