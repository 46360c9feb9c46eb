"""Connects the Gloo that carries a "dicl" group's data, on the network that NCCL would use."""

import ipaddress
import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist

_Gloo: Any = dist.ProcessGroupGloo


def matching_interfaces(pattern: str, names: list[str]) -> list[str]:
    """NCCL_SOCKET_IFNAME lists prefixes. A leading `^` excludes them, and `=` makes them names."""
    is_excluding = pattern.startswith("^")
    pattern = pattern.removeprefix("^")
    is_exact = pattern.startswith("=")
    items = [item.strip() for item in pattern.removeprefix("=").split(",") if item.strip()]

    def matches(name: str, item: str) -> bool:
        return name == item if is_exact else name.startswith(item)

    if not is_excluding:
        return [name for item in items for name in names if matches(name, item)]
    others = [name for name in names if not any(matches(name, item) for item in items)]
    return sorted(others, key=lambda name: name == "lo")


def _device_on_interface(pattern: str) -> Any:
    names = [name for _, name in socket.if_nameindex()]
    for name in matching_interfaces(pattern, names):
        try:
            return _Gloo.create_device(interface=name)
        except RuntimeError:
            continue  # It has no address.
    raise ValueError(
        f"NCCL_SOCKET_IFNAME={pattern} matches no network interface that has an address. "
        f"This machine has {', '.join(names)}."
    )


def _address_towards(store: dist.Store) -> str | None:
    """This machine's address towards the store, unless that is the loopback."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if not isinstance(store, dist.TCPStore):
        return None
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((store.host, store.port))  # It picks the interface, and sends nothing.
            address = probe.getsockname()[0]
    except OSError:
        return None
    return None if ipaddress.ip_address(address).is_loopback else address


def _chosen_device(store: dist.Store) -> Any:
    """None leaves the choice to Gloo, which takes the address of the machine's name."""
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return None
    if pattern := os.environ.get("NCCL_SOCKET_IFNAME", "").strip("\ufeff \t\r\n\"'"):
        return _device_on_interface(pattern)
    address = _address_towards(store)
    return _Gloo.create_device(hostname=address) if address else None


def connect(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    device = _chosen_device(store)
    if device is None:
        return _Gloo(store, rank, size, timeout)
    options = _Gloo._Options()
    options._devices = [device]
    options._timeout = timeout
    return _Gloo(store, rank, size, options)
