"""Ray nodes that each have their own network stack and /dev/shm, joined by a virtual switch.

The caller is the head node, and must be alone in new network, mount and PID namespaces.
"""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

HEAD = "10.0.0.1"
ADDRESS = f"{HEAD}:6379"
# scripts/loopback-only turns clusters off, since with them Ray finds its own address by seeking a
# route to a public one. So only the command that joins has them on, and it is told its address.
JOIN = """
from ray._private import ray_constants, services
ray_constants.ENABLE_RAY_CLUSTER, services.get_node_ip_address = True, lambda *_: {address!r}
from ray.scripts.scripts import main
main()
"""


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


class Node:
    def __init__(self, name, number, folder):
        self.name, self.address, self._folder = name, f"10.0.0.{number}", folder
        if self.address == HEAD:
            self._pid = os.getpid()
            run("ip", "link", "add", "switch", "type", "bridge")
            device = "switch"
        else:
            command = ["unshare", "--net", "--mount", "sh", "-c", "echo && exec sleep infinity"]
            self._holder = subprocess.Popen(command, stdout=subprocess.PIPE)
            self._holder.stdout.readline()
            self._pid, device = self._holder.pid, "eth0"
            run("ip", "link", "add", name, "type", "veth", "peer", device, "netns", self._pid)
            run("ip", "link", "set", name, "master", "switch", "up")
        for private in ("/dev/shm", folder):
            run(*self._inside, "mount", "-t", "tmpfs", "tmpfs", private)
        run(*self._inside, "ip", "address", "add", f"{self.address}/24", "dev", device)
        for each in ("lo", device):
            run(*self._inside, "ip", "link", "set", each, "up")

    @property
    def _inside(self):
        return ["nsenter", f"--target={self._pid}", "--net", "--mount", "--wd"]

    def start_ray(self):
        """With Ray's own settings for telling that a node is dead."""
        ray, role = (
            [sys.executable, "-c", JOIN.format(address=self.address)],
            [f"--address={ADDRESS}"],
        )
        if self.address == HEAD:
            ray = [sys.executable, "-m", "ray.scripts.scripts"]
            run(*ray, "get-auth-token", "--generate")  # into the home that all nodes share
            role = ["--head", "--include-dashboard=false", f"--temp-dir={self._folder}"]
        options = [f"--node-ip-address={self.address}", "--num-cpus=1"]
        run(*self._inside, *ray, "start", *role, *options, f"--object-store-memory={2 * 10**8}")

    def cut(self, silently=True):
        """Packets vanish, or else the cable is pulled, which the node can tell."""
        run("ip", "link", "set", self.name, "nomaster" if silently else "down")

    @contextmanager
    def cut_off(self, seconds, silently=True):
        self.cut(silently)
        ends = time.monotonic() + seconds
        yield lambda: time.monotonic() >= ends
        time.sleep(max(ends - time.monotonic(), 0))
        run("ip", "link", "set", self.name, "master", "switch", "up")

    def kill(self):
        """Only its raylet, so that the rest has to end by itself."""
        [raylet] = [each for each in self._processes() if each.name() == "raylet"]
        raylet.kill()

    def _processes(self):
        network = os.readlink(f"/proc/{self._pid}/ns/net")
        for process in psutil.process_iter():
            with suppress(OSError):  # it has ended
                if os.readlink(f"/proc/{process.pid}/ns/net") == network:
                    yield process

    def leftovers(self):
        """Its segments, and its processes that are ours and not Ray's own."""
        signs = ("ray::Shard", "ray::Inlet", "ray::Relay", "ray::Mirror", "spawn_main")
        if self.address != HEAD:  # there the caller has these too, until it ends
            signs += ("janitor", "resource_tracker")
        found = [x.name for x in Path(f"/proc/{self._pid}/root/dev/shm").glob("*shmreplay*")]
        for process in self._processes():
            with suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if any(sign in command for sign in signs):
                    found.append(command)
        return found
