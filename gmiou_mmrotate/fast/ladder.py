"""Running a job on the fastest tier that works on this host for this model."""

import gc
import time
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from gmiou_mmrotate import log
from gmiou_mmrotate.errors import GmiouError
from gmiou_mmrotate.fast import checks
from gmiou_mmrotate.fast.changes import Snapshot
from gmiou_mmrotate.fast.cpu.host import keep_freed_memory
from gmiou_mmrotate.fast.graphs import Function, Recorder
from gmiou_mmrotate.fast.job import Job
from gmiou_mmrotate.ops.backends import describe_kernels

MAX_GRAPHS = 16
# A shape after the first is captured when it has come this often, and may repay the checks.
CAPTURE_AT = 30
AUDIT_EVERY = 250
# So many audits must fail in a row, or rebuilds come within `CALM_STEPS` of each other.
STRIKES = 3
CALM_STEPS = 50


class Tier(Enum):
    COMPILED_AND_CAPTURED = "compiled and captured"
    COMPILED = "compiled"
    CAPTURED = "captured"
    EAGER = "eager"
    PLAIN = "plain"


class Ladder:
    """Checks a tier before its first use. One that fails, then or later, gives way to the next."""

    def __init__(self, job: Job, announce: bool = True) -> None:
        self.job, self._announce = job, announce
        graph = job.network.settings.graph
        offered = {
            Tier.COMPILED_AND_CAPTURED: job.compiles and graph,
            Tier.COMPILED: job.compiles and not graph,
            Tier.CAPTURED: graph,
        }
        self._tiers = [tier for tier in Tier if offered.get(tier, True)]
        self._announced: Tier | None = None
        self._tolerance: checks.Tolerance | None = None
        self._snapshot: Snapshot | None = None
        self._first_shape: tuple | None = None
        self._compiled_is_proven = False
        self._steps = self._last_rebuild = self._rebuilds = self._doubts = 0
        self.graphs: dict[tuple, Function] = {}
        self._recorder: Recorder | None = None
        self._seen: Counter[tuple] = Counter()
        if job.network.device.type == "cpu":
            keep_freed_memory()

    @property
    def tier(self) -> Tier:
        return self._tiers[0]

    def __call__(self, batch: Any) -> Any:
        self._steps += 1
        self._follow_the_model()
        unchecked = None
        while self.tier is not Tier.PLAIN:
            try:
                results = self._run(batch)
            except checks.Inconclusive as error:
                unchecked = error.__cause__ and _reason(error.__cause__)
                break
            except Exception as error:
                full, reason = isinstance(error, torch.cuda.OutOfMemoryError), _reason(error)
            else:
                self._announce_tier()
                return self.job.finish(batch, results)
            # Only out here are the failed attempt's tensors free.
            if full and self.graphs:
                self._rebuild("its graphs leave no memory for batches of other shapes")
            else:
                self._drop(reason, Tier.PLAIN if self._tolerance is None else None)
        try:
            results = self.job.plain(batch)
        except torch.cuda.OutOfMemoryError:
            raise GmiouError("the GPU is out of memory: use a smaller batch or size") from None
        if unchecked:
            self._drop(f"it cannot be checked: {unchecked}", Tier.PLAIN)
        if self.tier is Tier.PLAIN:
            self._announce_tier()
        return results

    def release(self) -> None:
        """Give back the graphs' memory. They are captured and checked again when next needed."""
        self._seen.clear()
        if self._recorder:
            self.graphs, self._recorder = {}, None
            gc.collect()
            torch.cuda.empty_cache()

    def _run(self, batch: Any) -> Any:
        job = self.job
        if self._tolerance is None:
            self._tolerance = checks.check_eager(job, batch)
        inputs = job.inputs(batch)
        shape = inputs[0].shape, inputs[0].dtype
        self._first_shape = self._first_shape or shape
        try:
            # Compiling takes a minute a shape, which a short last batch would never repay.
            function = self._function(inputs, may_compile=shape == self._first_shape)
            if self.tier in (Tier.COMPILED_AND_CAPTURED, Tier.CAPTURED):
                function = self._graph(function, inputs, shape)
        except checks.Inconclusive:
            function = job.function(compiled=False)
        if shape in self.graphs and (self._doubts or self._steps % AUDIT_EVERY == 0):
            self._audit(function, inputs)
        return function(*inputs)

    def _function(self, inputs: Sequence[Tensor], may_compile: bool) -> Function:
        compiled = may_compile and self.tier in (Tier.COMPILED_AND_CAPTURED, Tier.COMPILED)
        if compiled and not self._compiled_is_proven:
            log.inform(f"Compiling the {self.job.name.lower()}, which can take some minutes")
            start = time.perf_counter()
            checks.check_compiled(self.job, inputs, self._tolerance or {})
            log.inform(f"Compiled and checked in {time.perf_counter() - start:.0f} s")
            self._compiled_is_proven = True
        return self.job.function(compiled)

    def _graph(self, function: Function, inputs: Sequence[Tensor], shape: tuple) -> Function:
        self._seen[shape] += 1
        due = shape == self._first_shape or self._seen[shape] >= CAPTURE_AT
        if due and shape not in self.graphs and len(self.graphs) < MAX_GRAPHS:
            self._recorder = self._recorder or Recorder()
            self.graphs[shape] = checks.checked_graph(self.job, self._recorder, function, inputs)
        return self.graphs.get(shape, function)

    def _audit(self, replay: Function, inputs: Sequence[Tensor]) -> None:
        """A graph cannot follow what lies outside the model, such as a loss reading the epoch."""
        job = self.job
        # With no gradient this needs little memory beside the graph's.
        with checks.traceless(job), torch.no_grad():
            expected = job.summary(job.function(compiled=False)(*inputs))
        with checks.traceless(job):
            found = job.summary(replay(*inputs))
        try:
            # Among hundreds of audits, rounding alone would exceed the first check's tolerance.
            loose = {name: 5 * limit for name, limit in (self._tolerance or {}).items()}
            checks.compare(found, expected, loose, "the eager tier")
            self._doubts = 0
        except checks.Inconclusive:
            pass
        except checks.Disagreement:
            self._doubts += 1
            if self._doubts == STRIKES:
                raise

    def _follow_the_model(self) -> None:
        if self.tier is Tier.PLAIN or (self._snapshot and self._snapshot.holds()):
            return
        if obstacle := self.job.obstacle():
            self._drop(f"it cannot run {obstacle}", Tier.PLAIN)
        elif self._snapshot and self.tier is not Tier.EAGER:
            self._rebuild("the model keeps changing")
            if self._compiled_is_proven:
                torch._dynamo.reset()  # its guards miss some changes, such as new hooks
                self._compiled_is_proven = False
        self._snapshot = self.job.snapshot()

    def _rebuild(self, reason_to_give_up: str) -> None:
        self.release()
        calm = self._steps - self._last_rebuild > CALM_STEPS
        self._last_rebuild, self._rebuilds = self._steps, 1 if calm else self._rebuilds + 1
        if self._rebuilds == STRIKES:
            self._drop(reason_to_give_up, Tier.EAGER)

    def _drop(self, reason: str, to: Tier | None) -> None:
        dropped = self.tier
        del self._tiers[: self._tiers.index(to) if to else 1]
        self._doubts = 0
        self.release()
        log.warn(
            f"{self.job.name} goes from the {dropped.value} tier to the {self.tier.value} one: "
            f"{reason}"
        )

    def _announce_tier(self) -> None:
        if self._announce and self._announced is not self.tier:
            self._announced, network = self.tier, self.job.network
            precision = "fp32" if self.tier is Tier.PLAIN else network.settings.precision
            log.inform(
                f"{self.job.name}: {self.tier.value} tier, {precision} on {network.device}; "
                f"kernels: {describe_kernels(network.device)}"
            )


def _reason(error: BaseException) -> str:
    if isinstance(error, checks.Disagreement | GmiouError):
        return str(error)
    first_lines = " ".join(str(error).strip().splitlines()[:2])
    return f"{type(error).__name__}: {first_lines:.300}"
