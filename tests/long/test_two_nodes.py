"""A torchrun job of two nodes, each in a network namespace that has only a link to the other."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import TIMEOUT_SECONDS

ADDRESSES = ["10.77.0.1", "10.77.0.2"]
# It holds its namespaces until its input is closed.
HOLDER = ["sh", "-c", "echo made; read _"]


def inside(holder):
    return ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture
def nodes():
    """The command prefix of each node. A user namespace around both spares the need for root."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"Making network namespaces needs {' and '.join(missing)}.")
    with contextlib.ExitStack() as stack:

        def hold(*command):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            holder = stack.enter_context(subprocess.Popen([*command, *HOLDER], text=True, **pipes))
            if not holder.stdout.readline():
                pytest.skip(f"This machine refuses network namespaces: {holder.stderr.read()}")
            return holder

        first = hold("unshare", "--map-root-user", "--net")
        second = hold(*inside(first), "unshare", "--net")
        pair = f"ip link add wire type veth peer name wire netns {second.pid}"
        made = subprocess.run([*inside(first), *pair.split()], capture_output=True, text=True)
        if made.returncode != 0:
            pytest.skip(f"This machine refuses a virtual link: {made.stderr}")
        for holder, address in zip((first, second), ADDRESSES, strict=True):
            for step in (
                f"address add {address}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                subprocess.run([*inside(holder), "ip", *step.split()], check=True)
        yield [inside(first), inside(second)]


@pytest.mark.parametrize(
    ("vendor", "variables"),
    [("host", {}), ("sim", {"NCCL_SOCKET_IFNAME": "^lo"})],
    ids=["host, by the route to the master", "sim, by NCCL's variable"],
)
def test_two_nodes_train_like_one_process(nodes, vendor, variables, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if "SOCKET_IFNAME" not in name}
    torchrun = [sys.executable, "-m", "torch_dipu", "run", "-m", "torch.distributed.run"]
    torchrun += ["--nnodes=2", "--nproc-per-node=2", f"--master-addr={ADDRESSES[0]}"]
    logs = [tmp_path / f"node{index}" for index in range(2)]
    with contextlib.ExitStack() as stack:
        agents = []
        for index, (node, log) in enumerate(zip(nodes, logs, strict=True)):
            agent = subprocess.Popen(
                [
                    *node,
                    *torchrun,
                    f"--node-rank={index}",
                    Path(__file__).with_name("two_nodes.py"),
                ],
                env=inherited | {"DIPU_VENDOR": vendor} | variables,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
            agents.append(stack.enter_context(agent))
            stack.callback(agent.terminate)
        statuses = [agent.wait(TIMEOUT_SECONDS) for agent in agents]
    output = "".join(log.read_text() for log in logs)
    assert statuses == [0, 0], output
    for rank in range(4):
        assert f"Rank {rank} of 4 agrees, over 2 networks." in output
