from tests.tiled.support import run_in_child


def test_op_database_with_tiled_arguments():
    run_in_child(["op_database"], DIPU_SIM_DELAY_US=0, DIPU_ON_FALLBACK="SILENT")
