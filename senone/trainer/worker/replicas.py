"""The replicas that one worker hosts. They take turns on its device."""

import os
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from senone.errors import SenoneError
from senone.models.architecture import MLP, TARGET
from senone.models.device import choose_device, describe
from senone.models.inference import Scorer
from senone.models.model import MODEL_FILE, Model
from senone.models.transfers import Lane, wait_for
from senone.shards.reader import Window
from senone.tensors import load_tensors, save_tensors
from senone.trainer.acceleration import Trial, accelerate
from senone.trainer.examples.chunks import Chunks
from senone.trainer.fit import VALIDATION_FRAMES, Fit
from senone.trainer.hosts import Host, cached
from senone.trainer.objectives.choice import make_objective
from senone.trainer.objectives.objective import CROSS_ENTROPY, OBJECTIVE, SKIPPED_CHUNKS
from senone.trainer.validation import fits
from senone.trainer.worker.assignment import OPTIMIZER_FILE, Assignment, Place, Train, Trained
from senone.trainer.worker.feed import Feed
from senone.trainer.worker.group import Group
from senone.trainer.worker.learner import make_step, start_training
from senone.trainer.worker.merge import Merger, OuterOptimizer
from senone.trainer.worker.saving import Saver
from senone.trainer.worker.stretch import Stretch


def replicas_of(host: Host, task: Assignment) -> "Replicas":
    """They last for a run, with their compiled step, though its rate and length may change."""
    run = task.checkpoint.parent, task.plan.settings, task.data
    return cached(host, "replicas", run, lambda: Replicas(task, host))


@contextmanager
def replicas_on(host: Host, task: Assignment) -> Iterator["Replicas"]:
    """The host's replicas, at the task's checkpoint."""
    try:
        replicas = replicas_of(host, task)
        replicas.load(task.checkpoint)
        yield replicas
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise SenoneError(
            "A worker ran out of memory. Start a new run with optimizer.minibatch under "
            f"{task.plan.settings.minibatch}, or with a lower model.width."
        ) from error


class Replicas:
    def __init__(self, task: Assignment, host: Host) -> None:
        settings, device = task.plan.settings, choose_device(host.gpu)
        model = Model.load(task.checkpoint, settings.model.get(TARGET, MLP))
        self.settings = settings
        self.model = replace(model, weights={}, buffers={})
        local = replace(task.data, train=tuple(map(host.local_copy, task.data.train)))
        self.data, self.dev = local.open(model.inputs.treatment)
        self.step = make_step(settings, model, self.data.shards, device)
        self.weights = weights = self.step.weights
        self.dev_objective = make_objective(settings.objective, model, self.dev.shards, device)
        rules = settings.merge.rate, settings.momentum
        self.outer = OuterOptimizer(weights.flat.clone(), weights.trained, *rules)
        self.stored = {"velocity": self.outer.velocity, "moments": self.step.optimizer.moments}
        self.loader, self.lane = ThreadPoolExecutor(1, "loader"), Lane(device)
        self.feeds: dict[int, Feed] = {}
        self.saver = Saver(device)
        self.teams: dict[str, Merger] = {}  # only the latest
        self.prepared = False
        self.holds: Path | None = None  # the checkpoint that the tensors above are equal to
        self._restore(task.checkpoint)

    def load(self, checkpoint: Path) -> None:
        if self.holds != checkpoint:
            model = Model.read(checkpoint)
            self.outer.model.copy_(self.weights.joined(model.weights | model.buffers))
            self._restore(checkpoint)

    def _restore(self, checkpoint: Path) -> None:
        tensors, _ = load_tensors(checkpoint / OPTIMIZER_FILE)
        for name, tensor in self.stored.items():
            if name in tensors:
                tensor.copy_(torch.from_numpy(tensors[name]))
            else:
                tensor.zero_()
        self.holds = checkpoint

    def _save(self, checkpoint: Path, flat: Tensor, stored: dict[str, Tensor]) -> None:
        weights, buffers = self.weights.arrays(flat)
        replace(self.model, weights=weights, buffers=buffers).save(checkpoint / MODEL_FILE)
        tensors = {name: value.cpu().numpy() for name, value in stored.items() if len(value)}
        save_tensors(checkpoint / OPTIMIZER_FILE, tensors, {})

    def train(self, task: Train, host: Host) -> Trained:
        self.feeds = {
            replica: self.feeds.get(replica)
            or Feed(task.plan, replica, self.data, self._chunks, self.loader, self.lane)
            for replica in range(task.rank, self.settings.replicas, task.workers)
        }
        self.holds, written = None, partial(self.saver.has_written, task.checkpoint)
        start_training(self.weights.module, self.settings.freeze)
        try:
            merger = self._merger(task, host)
            compiling = 0.0 if self.prepared else self._prepare(task, host)
            self.prepared = True
            stretch = Stretch(task, host, merger, self.step, self.outer, self.feeds, written)
            stretch.run()
        except BaseException:
            self._leave_team()
            raise
        with stretch.timing("committing"):
            self.saver.finish(task.checkpoint, host)
            if task.rank == 0:
                stored = {name: value.clone() for name, value in self.stored.items()}
                write = partial(self._save, task.target, self.outer.model.clone(), stored)
                self.saver.begin(task.target, write)
        self.holds = task.target
        cores, device = frozenset(os.sched_getaffinity(0)), describe(self.step.device)
        place = Place(socket.gethostname(), cores, torch.get_num_threads(), device)
        totals = self.step.sums.tolist()
        sums = {"loss": totals[CROSS_ENTROPY]}
        if self.model.biphones:
            sums |= {"objective": totals[OBJECTIVE], "skipped_chunks": int(totals[SKIPPED_CHUNKS])}
        return Trained(stretch.frames, sums, dict(stretch.seconds), place, compiling)

    def _prepare(self, task: Train, host: Host) -> float:
        """Returns the seconds of compiling. A CPU that sits out a warm start only warms up."""
        epoch, first = task.plan.epoch(task.epoch), task.rounds[0].start
        feed, idle = self.feeds[task.rank], task.rank >= epoch.replicas(first)
        if not (idle or host.gpu):
            return 0.0
        with host.busy():
            minibatch = feed.minibatch(epoch, epoch.shared.start if idle or not epoch.warm else 0)
            feed.waited = 0.0
            self.step.optimizer.max_change.fill_(epoch.max_change(first))
            self.step.weights.load(self.outer.model)
            if not host.gpu:
                with Trial(self.step, minibatch):
                    return 0.0
            self.loader.submit(wait_for, self.step.device).result()  # no loading in a capture
            began = time.perf_counter()
            accelerate(self.step, minibatch, self.settings.compile)
            return time.perf_counter() - began

    def _merger(self, task: Train, host: Host) -> Merger:
        """Its connections last for as long as the same workers have the same ranks."""
        if task.team not in self.teams:
            self._leave_team()
            size, bits = len(self.outer.model), self.settings.bits
            group = Group(host, task.rank, task.workers, self.step.device)
            with ExitStack() as undo:
                undo.callback(group.close)
                group.barrier()  # NCCL connects only now, and that needs this task's host
                self.teams[task.team] = Merger(group, size, bits, size - self.outer.trained)
                undo.pop_all()
        return self.teams[task.team]

    def _leave_team(self) -> None:
        while self.teams:
            self.teams.popitem()[1].group.close()

    def _chunks(self, window: Window) -> Chunks:
        return Chunks(window, self.model, self.step.objective, self.step.dtype)

    def validate(self, task: Assignment, host: Host) -> dict[int, Fit]:
        self.weights.load(self.outer.model)
        scorer = Scorer(self.model, self.weights.module.eval(), self.step.dtype, host.heartbeat)
        parts = self.dev.parts(VALIDATION_FRAMES)
        ours = range(task.rank, len(parts), task.workers)
        found = fits(scorer, self.dev_objective, self.dev, [parts[number] for number in ours])
        return dict(zip(ours, found, strict=True))
