"""Runs os-ken's OpenFlow 1.3 switch tester against weir. docs/benchmarks.md gives the method.

The cases are dealt out to shards. Each shard has the unmodified tester and two switches of its own, in a network
namespace with no route out. Most of a case's time is spent waiting, so shards run side by side, as many as the
processors can feed.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ALL_CASES = 991
PASS_MARK = 975
CONTROLLER_PORT = 6653
# The work that one processor is given, in packets a second that the tester has to send.
PROCESSOR = 10_000
# What a shard costs besides, in the same unit.
UPKEEP = 4_000
# The cases that send single packets make this many shards for each processor.
QUICK_SHARDS = 6
# In seconds: for a shard to start, and for a case beyond the time for which it sends.
START_PATIENCE = 120
CASE_PATIENCE = 15


@dataclass(frozen=True)
class Case:
    number: int
    title: str
    content: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.title}: {self.content['description']}"

    def streams(self) -> list[dict[str, Any]]:
        """The runs of packets that it measures. Most cases have none."""
        inputs = [test["ingress"] for test in self.content["tests"]]
        return [one["packets"] for one in inputs if isinstance(one, dict)]

    def rate(self) -> int:
        return max((stream.get("pktps", 1000) for stream in self.streams()), default=0)

    def is_delicate(self) -> bool:
        """It measures what exceeds a meter's rate, so the tester must send 95 % of its packets in time."""
        return "DSCP_REMARK" in self.title and "dscp=" in self.content["description"]

    def patience(self) -> int:
        return CASE_PATIENCE + sum(int(stream.get("duration_time", 30)) for stream in self.streams())


class Shard:
    def __init__(self, cases: list[Case], weir: Path, logs: Path) -> None:
        self.cases = cases
        self.cost = cost_of(cases)
        self.directory = logs / str(cases[0].number)
        (self.directory / "cases").mkdir(parents=True)
        for case in cases:
            # The tester prints a file's title before its results, so a number there says whose they are.
            text = json.dumps([f"case {case.number:04}", case.content])
            (self.directory / "cases" / f"{case.number}.json").write_text(text)
        self.deadline = time.monotonic() + START_PATIENCE + sum(case.patience() for case in cases)
        # When the first process of a PID namespace ends, so do all the others.
        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        inside = [sys.executable, os.path.abspath(__file__), "--shard", "--weir", str(weir)]
        with (self.directory / "tester.log").open("w") as log:
            self.process = subprocess.Popen(unshare + inside, cwd=self.directory, stdout=log, stderr=log)

    def has_ended(self) -> bool:
        if time.monotonic() > self.deadline:
            self.process.kill()
        return self.process.poll() is not None

    def misses(self) -> Iterator[tuple[Case, str]]:
        """A case counts only if the tester says OK."""
        log = self.directory / "tester.log"
        _, *parts = re.split(r"^case (\d{4})\n", log.read_text(errors="replace"), flags=re.MULTILINE)
        reports = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
        for case in self.cases:
            result = rf"^    {re.escape(case.content['description'])} +(?:OK|ERROR\n +(.*))$"
            found = re.search(result, reports.get(case.number, ""), flags=re.MULTILINE)
            if found is None:
                yield case, f"the tester gave no result; see {log}"
            elif found[1] is not None:
                yield case, found[1]


def cost_of(cases: list[Case]) -> int:
    return sys.maxsize if any(case.is_delicate() for case in cases) else UPKEEP + max(case.rate() for case in cases)


def read_cases() -> list[Case]:
    package = importlib.util.find_spec("os_ken")
    if package is None or package.origin is None:
        sys.exit("conformance: this Python has no os-ken; run `make conformance`")
    patterns = Path(package.origin).parent / "tests/switch/of13"
    cases: list[Case] = []
    for path in sorted(patterns.rglob("*.json")):
        title, *contents = json.loads(path.read_text())
        cases += [Case(number, title, content) for number, content in enumerate(contents, len(cases) + 1)]
    if len(cases) != ALL_CASES:
        sys.exit(f"conformance: {patterns} has {len(cases)} cases, not {ALL_CASES}")
    return cases


def run_shards(waiting: list[list[Case]], weir: Path, logs: Path, budget: int) -> Iterator[Shard]:
    """Gives each shard when it has ended. One that is too much for the budget runs alone."""
    running: list[Shard] = []
    try:
        while waiting or running:
            room = budget - sum(shard.cost for shard in running)
            if waiting and (not running or cost_of(waiting[0]) <= room):
                running.append(Shard(waiting.pop(0), weir, logs))
            time.sleep(0.1)
            for shard in [shard for shard in running if shard.has_ended()]:
                running.remove(shard)
                yield shard
    finally:
        for shard in running:
            shard.process.kill()


@contextmanager
def processors_awake() -> Iterator[None]:
    """A processor that has gone idle wakes the tester late. These loops give way to any other work."""
    loop = ["setpriv", "--pdeathsig", "KILL", "chrt", "--idle", "0", "sh", "-c", "while :; do :; done"]
    spinners = [subprocess.Popen(["taskset", "--cpu-list", str(cpu), *loop]) for cpu in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def score(cases: list[Case], weir: Path, logs: Path, is_serial: bool) -> int:
    processors = len(os.sched_getaffinity(0))
    quick = [case for case in cases if not case.streams()]
    count = min(processors * QUICK_SHARDS, -(-len(quick) // 20))
    measured = sorted((case for case in cases if case.streams()), key=lambda case: cost_of([case]))
    done = missed = 0
    # Rates are measured once the quick cases, which take all the time that they can get, are over.
    phases = [
        ([quick[first::count] for first in range(count)], count * UPKEEP),
        ([[case] for case in measured], 0 if is_serial else processors * PROCESSOR),
    ]
    for shards, budget in phases:
        for shard in run_shards(shards, weir, logs, budget):
            for case, cause in shard.misses():
                print(f"miss: {case}\n      {cause}", flush=True)
                missed += 1
            done += len(shard.cases)
            if sys.stderr.isatty():
                print(f"{done} of {len(cases)} run", end="\r", file=sys.stderr)
    return done - missed


def wait_for_listener(tester: subprocess.Popen[bytes]) -> None:
    listening = re.compile(rf":{CONTROLLER_PORT:04X} 0+:0000 0A ")
    while not listening.search(Path("/proc/net/tcp").read_text()):
        if tester.poll() is not None:
            sys.exit("the tester has ended before it listened")
        time.sleep(0.05)


def be_shard(weir: Path) -> None:
    if os.getpid() != 1:
        sys.exit("conformance: a shard runs only in namespaces of its own")
    # The tester paces its packets by sleeping, and sends too few if it is woken late.
    os.nice(-10)
    # epoll would round each sleep up to a millisecond.
    os.environ["EVENTLET_HUB"] = "selects"
    # The kernel's own neighbour discovery would be taken for the packets of a case.
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    links = ["link set lo up"]
    for port in (1, 2, 3):
        links += [f"link add target{port} up type veth peer name auxiliary{port}", f"link set auxiliary{port} up"]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(links) + "\n", text=True, check=True)

    manager = [str(Path(sys.executable).with_name("osken-manager")), "os_ken.tests.switch.tester"]
    manager += ["--ofp-listen-host", "127.0.0.1", "--ofp-tcp-listen-port", str(CONTROLLER_PORT)]
    # Its results go to standard error. The dots that show its progress could land in the middle of one.
    tester = subprocess.Popen([*manager, "--test-switch-dir", "cases"], stdout=subprocess.DEVNULL)
    wait_for_listener(tester)
    with tempfile.TemporaryDirectory() as sockets:
        switches = []
        for dpid, name in enumerate(("target", "auxiliary"), 1):
            command = [str(weir), "run", "--name", name, "--dpid", str(dpid), "--workers", "1"]
            command += ["--controller", f"tcp:127.0.0.1:{CONTROLLER_PORT}"]
            command += [f"--port={port}={name}{port}" for port in (1, 2, 3)]
            with open(f"{name}.log", "w") as log:
                environment = os.environ | {"WEIR_RUN_DIR": sockets}
                switches.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        while tester.poll() is None:
            if any(switch.poll() is not None for switch in switches):
                sys.exit("a switch has ended; see target.log and auxiliary.log")
            time.sleep(0.2)


def main() -> int:
    parser = argparse.ArgumentParser(description="Runs os-ken's OpenFlow 1.3 switch tester against weir.")
    parser.add_argument("filter", nargs="?", default="", help="a regular expression, which a case's name must contain")
    parser.add_argument("--weir", type=Path, default=Path("target/release/weir"), help="the program to test")
    parser.add_argument("--serial", action="store_true", help="measure rates one case at a time")
    parser.add_argument("--shard", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    weir, logs = arguments.weir.resolve(), Path(os.path.abspath(__file__)).parents[1] / "target/conformance"
    if arguments.shard:
        be_shard(weir)
        return 0
    if os.geteuid() != 0:
        parser.error("network namespaces need root")
    if not os.access(weir, os.X_OK):
        parser.error(f"{weir} is not a program; run `make build`")
    try:
        wanted = re.compile(arguments.filter)
    except re.error as error:
        parser.error(f"the filter is not a regular expression: {error}")
    cases = [case for case in read_cases() if wanted.search(str(case))]
    if not cases:
        parser.error("no case matches the filter")

    shutil.rmtree(logs, ignore_errors=True)
    with processors_awake():
        passed = score(cases, weir, logs, arguments.serial)
    needed = PASS_MARK if len(cases) == ALL_CASES else len(cases)
    print(f"{passed} of {len(cases)} cases pass; {needed} must. The logs are in {logs}")
    return 0 if passed >= needed else 1


if __name__ == "__main__":
    sys.exit(main())
