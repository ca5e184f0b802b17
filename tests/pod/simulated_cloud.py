"""A stand-in for gcloud and the machines behind it, on a clock that only sleeps and calls move.

It keeps its own account of the bill and of the work done, for tests to hold the keeper to.
"""

import dataclasses
import fnmatch
import json
import random
import subprocess

HOST_STAGES = ("boot", "install", "download", "prepare", "upload", "compile", "train")
QUEUE_STAGES = ("WAITING_FOR_RESOURCES", "PROVISIONING")
HEALTHY_MINUTES = dict(zip((*QUEUE_STAGES, *HOST_STAGES), (5, 4, 2, 4, 10, 20, 3, 5, 10)))
BYTES_A_MINUTE = 200_000_000
CORPUS = "vocoder_speech_0123"
JOB = "gs://b/voice/job"


class Reboot(BaseException):
    """Of the keeper's VM."""


@dataclasses.dataclass
class Fault:
    stage: str
    kind: str  # hang, trickle, crash, refuse, preempt, vanish, shut down; in the queue, fail
    times: float = 1
    after: int = 0  # Minutes into the stage.
    from_step: int = 0


@dataclasses.dataclass
class Outage:
    calls: str  # Those that contain this.
    start: float
    stop: float
    hangs: bool = False


class Cloud:
    def __init__(self, *faults, outages=(), minutes=None, steps=6, flakiness=0.0, seed=0):
        """The "train" stage ends in a checkpoint, and comes `steps` times."""
        self.faults, self.outages, self.steps = faults, outages, steps
        self.minutes, self.flakiness = HEALTHY_MINUTES | (minutes or {}), flakiness
        self.random = random.Random(seed)
        self.seconds, self.minute, self.objects, self.notes = 0.0, 0, {}, []
        self.keeper, self.state, self.node, self.requests = True, None, None, 0
        self.step = self.uploaded = self.idle = self.unsaved = 0
        self.longest_idle = self.longest_unsaved = 0

    @property
    def note(self):
        return self.objects[f"{JOB}/note"]

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self._pass(seconds)
        if self.random.random() < self.flakiness / 4:
            raise Reboot

    def _pass(self, seconds):
        self.seconds += seconds
        assert self.seconds < 30 * 86400, "the job never ends"
        while self.minute < self.seconds // 60:
            self.minute += 1
            if self.node == "READY":
                self.idle, self.unsaved = self.idle + 1, self.unsaved + 1
                self.longest_idle = max(self.idle, self.longest_idle)
                self.longest_unsaved = max(self.unsaved, self.longest_unsaved)
                self._work()
                self._report()
            elif self.state in QUEUE_STAGES:
                self._queue()

    def _enter(self, stage):
        self.stage, self.elapsed = stage, 0

    def _fault(self):
        for fault in self.faults:
            due = (fault.stage, fault.after) == (self.stage, self.elapsed)
            if due and fault.times and self.step >= fault.from_step:
                fault.times -= 1
                return fault.kind

    def _queue(self):
        if self._fault():
            self.state = "FAILED"
        elif self.elapsed < self.minutes[self.stage]:
            self.elapsed += 1
        elif self.state != "PROVISIONING":
            self.state = "PROVISIONING"
            self._enter(self.state)
        else:
            self.state, self.node, self.idle = "ACTIVE", "READY", 0
            self.hosts, self.crashes, self.disk, self.stuck = ["running"] * 2, 0, {}, None
            self._enter("boot")

    def _work(self):
        if self.stuck == "trickle":
            self.disk["downloads"] = self.disk.get("downloads", 0) + 1000
        if self.stuck or self.hosts != ["running"] * 2:
            return
        match self._fault():
            case "hang" | "trickle" as kind:
                self.stuck = kind
            case "crash":  # A failed preparation deletes its work.
                self.crashes, self.disk = self.crashes + 1, {}
                self._enter("install")
            case "refuse":
                self.hosts = ["running", "refused"]
            case "shut down":
                self.hosts = ["finished", "interrupted"]
            case "preempt":
                self.state, self.node = self.random.choice(
                    [("SUSPENDED", None), ("SUSPENDING", None), ("ACTIVE", "PREEMPTED")]
                )
            case "vanish":
                self.state = self.node = None
            case None:
                self._go_on()

    def _go_on(self):
        self.elapsed += 1
        if self.stage == "upload":
            if self.elapsed * BYTES_A_MINUTE > self.uploaded:
                self.uploaded, self.idle = self.elapsed * BYTES_A_MINUTE, 0
        elif folder := {"download": "downloads", "prepare": CORPUS}.get(self.stage):
            self.disk[folder], self.idle = self.elapsed * BYTES_A_MINUTE, 0
        elif self.stage == "train":  # Orbax writes the arrays before it commits them.
            self.objects[f"gs://b/voice/runs/v1/checkpoints/{self.step + 1}/params/0"] = ""
        if self.elapsed < self.minutes[self.stage]:
            return
        if self.stage == "train":
            self.step, self.idle, self.unsaved = self.step + 1, 0, 0
            self.objects[f"gs://b/voice/runs/v1/checkpoints/{self.step}/commit_success.txt"] = ""
            self._enter("train")
        elif self.stage == "install" and self.step:
            self._enter("compile")
        else:
            self._enter(HOST_STAGES[HOST_STAGES.index(self.stage) + 1])
        if self.step >= self.steps:
            self.hosts = ["finished"] * 2

    def _report(self):
        if self.stage == "boot" and self.hosts == ["running"] * 2:
            return
        for worker, state in enumerate(self.hosts):
            report = {
                "worker": str(worker),
                "state": state,
                "crashes": self.crashes,
                "prepared": self.disk if worker else {},
                "last_line": f"In {self.stage} at minute {self.minute}.",
            }
            self.objects[f"{JOB}/reports/{worker}"] = json.dumps(report) + "\n"

    def run(self, argv, *, input, timeout, **_):
        """In place of `subprocess.run`."""
        call = " ".join(argv)
        trouble = [
            o.hangs for o in self.outages if o.calls in call and o.start <= self.minute < o.stop
        ]
        if self.requests and self.random.random() < self.flakiness:
            trouble.append(self.random.random() < 0.2)
        if any(trouble):
            self._pass(timeout)
            raise subprocess.TimeoutExpired(argv, timeout)
        self._pass(2)
        try:
            if trouble:
                raise LookupError("ERROR: 503 unavailable")
            answer = self._storage(argv[2:], input) if argv[1] == "storage" else self._compute(call)
        except LookupError as error:
            return subprocess.CompletedProcess(argv, 1, b"", str(error).encode())
        return subprocess.CompletedProcess(argv, 0, (answer or "").encode(), b"")

    def _storage(self, args, content):
        verb, url = args[0], args[-1]
        if verb == "cp":
            self.objects[url] = content.decode()
            self.notes.append(content.decode())
            return None
        if verb == "du" and self.uploaded and url == f"gs://b/tfds/{CORPUS}":
            return f"{self.uploaded:<13}{url}\n"
        found = fnmatch.filter(self.objects, url)
        if not found:
            raise LookupError("ERROR: One or more URLs matched no objects.")
        read = {"cat": self.objects.get, "ls": "{}\n".format, "rm": self.objects.pop}[verb]
        return "".join(map(read, found))

    def _compute(self, call):
        def listing(name, exists, **fields):
            return json.dumps([{"name": name, **fields}] if exists else [])

        if "queued-resources list" in call:
            state = {"state": self.state}
            if self.state == "FAILED":
                message = f"No addresses are left [EID: {self.requests}]"
                state["failedData"] = {"error": {"code": 8, "message": message}}
            return listing("projects/p/locations/z/queuedResources/voice", self.state, state=state)
        if "tpu-vm list" in call:
            return listing("projects/p/locations/z/nodes/voice", self.node, state=self.node)
        if "instances list" in call:
            return listing("voice-keeper", self.keeper, status="RUNNING")
        if "queued-resources create voice" in call and not self.state:
            self.state, self.requests = QUEUE_STAGES[0], self.requests + 1
            self._enter(self.state)
        elif "queued-resources delete voice --force" in call:
            if self.state in ("PROVISIONING", "SUSPENDING"):
                self.state = self.state.replace("SUSPENDING", "SUSPENDED")
                raise LookupError("ERROR: it cannot be deleted in this state")
            self.state = self.node = None
        elif "instances delete voice-keeper" in call:
            self.keeper = False
        else:
            raise LookupError(f"ERROR: cannot {call}")
