"""weir as a Mininet switch: `mn --custom weir_switch.py --switch weir`.

The binary is the `weir` on the PATH, or the one that the variable WEIR names.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from mininet.link import Intf
from mininet.node import Controller, Switch

WEIR = os.environ.get("WEIR", "weir")
PATIENCE_SECONDS = 30


class WeirSwitch(Switch):
    """One `weir run`, named as the switch is, so that `weir status --name s1` reaches it.

    `failMode` is `secure` or `standalone`, `flows` a flow file to start with, and `opts` further options of `weir run`.
    """

    def __init__(self, name: str, failMode: str = "secure", flows: str | None = None, **params: Any) -> None:
        if "OpenFlow13" not in (params.pop("protocols", None) or "OpenFlow13"):
            raise ValueError("weir speaks only OpenFlow13")
        super().__init__(name, **params)
        self.fail_mode = failMode
        self.flows = flows
        self.process: subprocess.Popen[bytes] | None = None

    @classmethod
    def setup(cls) -> None:
        if shutil.which(WEIR) is None:
            raise FileNotFoundError(f"cannot find {WEIR}: put weir on the PATH, or name it in the variable WEIR")

    def start(self, controllers: Sequence[Controller]) -> None:
        """With no controller and no flows, it is a learning switch."""
        options = ["--name", self.name, "--ephemeral", "--dpid", self.dpid, *shlex.split(self.opts)]
        options += [f"--port={self.ports[intf]}={intf}" for intf in self.intfList() if intf.name != "lo"]
        options += [f"--controller={one.protocol}:{one.IP()}:{one.port}" for one in controllers]
        options += [f"--fail-mode={self.fail_mode}"] if controllers else []
        options += [f"--flows={self.flows}"] if self.flows else []
        options += [f"--listen=ptcp:{self.listenPort}"] if self.listenPort and (controllers or self.flows) else []
        with tempfile.NamedTemporaryFile(prefix=f"weir-{self.name}-", suffix=".log", delete=False) as log:
            self.log = log.name
            self.process = self.popen([WEIR, "run", *options], stdout=log, stderr=log)
        self._await_ready(self.process)

    def _await_ready(self, process: "subprocess.Popen[bytes]") -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            has_ended = process.poll() is not None
            with open(self.log) as log:
                said = log.read()
            if "weir: ready" in said:
                return
            if has_ended or time.monotonic() > deadline:
                self.stop(deleteIntfs=False)
                raise RuntimeError(f"{self.name} did not start:\n{said}")
            time.sleep(0.02)

    def stop(self, deleteIntfs: bool = True) -> None:
        if self.process is not None:
            self.process.terminate()
            self.process.wait()
            self.process = None
            os.remove(self.log)
        super().stop(deleteIntfs)

    def connected(self) -> bool:
        openflow = json.loads(self._weir("status", "--json"))["openflow"]
        controllers = openflow["controllers"]
        return not controllers or openflow["standalone"] or any(one["connected"] for one in controllers)

    def attach(self, intf: Intf | str) -> None:
        intf = self.intf(intf)
        self.cmd("ip link set", intf, "up")
        self._weir("port", "add", f"{self.ports[intf]}={intf}")

    def detach(self, intf: Intf | str) -> None:
        self._weir("port", "del", str(self.ports[self.intf(intf)]))

    def dpctl(self, verb: str, *arguments: str) -> str:
        """Runs `ovs-ofctl`. As for Mininet's own switches, the arguments are words for the node's shell."""
        socket = os.path.abspath(os.path.join(os.environ.get("WEIR_RUN_DIR") or "/run/weir", f"{self.name}.openflow"))
        return str(self.cmd("ovs-ofctl -O OpenFlow13", verb, shlex.quote(f"unix:{socket}"), *arguments))

    def _weir(self, *arguments: str) -> str:
        output, errors, status = self.pexec([WEIR, *arguments, "--name", self.name])
        if status != 0:
            raise RuntimeError(f"{self.name}: {errors.strip()}")
        return str(output)


switches = {"weir": WeirSwitch}
