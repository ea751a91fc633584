"""A Ray cluster whose two nodes have network namespaces of their own, with a delay between them.

Not every kernel has `netem`, so a process relays the packets between two tunnels. It needs `ip` and `nsenter`.
"""

import asyncio
import multiprocessing
import os
import struct
import subprocess
from pathlib import Path

from tests.ray_cluster import Cluster, eventually

DELAY_SECONDS = 0.002  # each way
LARGEST_PACKET = 65_000  # so that the relay has few to pass on


def open_tunnel(name):
    """Make a network interface, and return the file from which its packets are read."""
    import fcntl

    set_interface, bare_packets = 0x400454CA, 0x1001  # TUNSETIFF, and IFF_TUN | IFF_NO_PI
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, set_interface, struct.pack("16sH22x", name.encode(), bare_packets))
    return tunnel


def relay(first, second):
    """Pass each tunnel's packets to the other after the delay, for ever."""
    loop = asyncio.new_event_loop()

    def pass_on(source, target):
        loop.call_later(DELAY_SECONDS, os.write, target, os.read(source, LARGEST_PACKET))

    loop.add_reader(first, pass_on, first, second)
    loop.add_reader(second, pass_on, second, first)
    loop.run_forever()


class DistantCluster(Cluster):
    """The head has no CPUs, so all players are on the far side. Neither namespace has any other route."""

    head_address, worker_address = "10.0.0.1", "10.0.0.2"
    head_cpus = 0

    def connect_nodes(self):
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        self.callback(holder.kill)
        far_side = Path(f"/proc/{holder.pid}/ns/net")
        eventually(lambda: not far_side.samefile("/proc/self/ns/net"))
        self.on_worker = ["nsenter", f"--net={far_side}"]
        tunnels = open_tunnel("head"), open_tunnel("worker")
        subprocess.run(["ip", "link", "set", "worker", "netns", str(holder.pid)], check=True)
        for prefix, name, address in (([], "head", self.head_address), (self.on_worker, "worker", self.worker_address)):
            steps = f"link set lo up\naddr add {address}/24 dev {name}\nlink set {name} mtu {LARGEST_PACKET} up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=steps, text=True, check=True)
        relaying = multiprocessing.get_context("fork").Process(target=relay, args=tunnels, daemon=True)
        relaying.start()
        self.callback(relaying.kill)
