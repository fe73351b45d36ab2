"""Each GPU figure beside its target, in under ten minutes: `python -m tests.gpu_check OUT DATA`.

Timed parts have the card to themselves, and the others share it. Without a GPU it rehearses
every part on tiny inputs, and its figures mean nothing.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

SECONDS = 560  # for all parts
GPU = torch.cuda.is_available()
TINY = () if GPU else ("model.layers=1", "model.width=64")
STATES = 10_000 if GPU else 50
SENONE, SELF = ((sys.executable, "-m", name) for name in ("senone", "tests.gpu_check"))
NATURAL, COMPILED = "Senone train, optimizer=natural", "PyTorch, torch.compile"


class Check:
    def __init__(self, out, data):
        self.out, self.data = Path(out).resolve(), Path(data).resolve()
        self.end = time.monotonic() + SECONDS
        self.failed = []

    def run(self, name, *command, most=SECONDS):
        """Its standard output, or None if it fails or overruns. The rest goes to NAME.log."""
        began = time.monotonic()
        with (self.out / f"{name}.log").open("w") as log:
            options = {"stdout": subprocess.PIPE, "stderr": log, "start_new_session": True}
            process = subprocess.Popen(list(map(str, command)), text=True, **options)
            try:
                said = process.communicate(timeout=max(min(most, self.end - began), 0))[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                said = process.communicate()[0] + "It ran out of time.\n"
            log.write(said)
        outcome = "FAILED" if process.returncode else "done"
        print(f"{name}: {outcome} in {time.monotonic() - began:.0f} s", flush=True)
        self.failed += [name] * bool(process.returncode)
        return None if process.returncode else said

    def speeds(self, name, rows, *keys):
        sizes = f"seconds={3 if GPU else 0.01}", f"states={STATES}", "repeats=1", "pairs=false"
        more = f"out={self.out / name}", f"only=[{rows}]", f"compile={GPU}", *sizes, *keys, *TINY
        if self.run(name, *SENONE, "bench", "speed", *more, most=SECONDS / 4) is None:
            return {}
        found = json.loads((self.out / name / "results.json").read_text())["rows"]
        return {row["what"]: row["frames_per_second"] for row in found}

    def shard(self):
        corpus, labels = ("minilibri", "pdf10k") if GPU else ("an4/kaldi", "pdf")
        for name in ("train", "dev"):
            source = self.data / corpus / (name if GPU else "dev")
            keys = f"data={source}", f"labels={source}/{labels}.ark.gz", f"out={self.out / name}"
            self.run(f"shard-{name}", *SENONE, "shard", *keys, *["states=10000"] * GPU)

    def dev_loss(self, name, *keys):
        places = (
            f"{key}={self.out / folder}" for key, folder in (("data", "train"), ("dev", "dev"))
        )
        keys = (
            *places,
            f"run={self.out / name}",
            *keys,
            *TINY,
            "compile=true" if GPU else "epochs=1",
        )
        said = self.run(name, *SELF, "train", *keys)
        return said and float(said)

    def word_errors(self):
        an4, run, hyp = self.data / "an4/kaldi", self.out / "built", self.out / "test.hyp"
        keys = f"data={an4}/train", f"dev={an4}/dev", f"lexicon={an4.parent}/audio/lexicon.dic"
        quick = () if GPU else ("rounds=0", "epochs=1", *TINY)
        self.run("build", *SENONE, "build", *keys, f"run={run}", *quick)
        keys = f"run={run}", f"data={an4}/test", f"lm={an4}/lm.arpa"
        self.run("decode", *SENONE, "decode", *keys, f"out={hyp}")
        said = self.run("score", *SENONE, "score", f"ref={an4}/test/text", f"hyp={hyp}")
        return said and json.loads(said)["wer"]

    def tests(self, name):
        pytest = sys.executable, "-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider"
        self.run(name, *pytest, f"tests/trainer/{name}.py", f"--basetemp={self.out / name}")

    def fallbacks(self):
        logs = (path.read_text(errors="replace") for path in self.out.rglob("*.log"))
        signs = "The step ", "without float8", "without Triton", "other bits"
        return sorted({n for log in logs for n in log.splitlines() if any(s in n for s in signs)})


def ratio(top, bottom):
    return top and bottom and top / bottom


def main(out, data):
    check = Check(out, data)
    check.out.mkdir(parents=True)
    with ThreadPoolExecutor(8) as pool:
        sharded = pool.submit(check.shard)
        large = check.speeds("large", "natural,compile,products,eval,forward")
        recipe = check.speeds("recipe", "natural", "+recipe=gpu")
        tdnnf = check.speeds("tdnnf", "natural", "model=tdnnf", "objective=mmi")
        sharded.result()
        check.run("profile", *SELF, "profile", check.out, most=60)
        shared = [
            pool.submit(check.dev_loss, "minilibri"),
            pool.submit(check.dev_loss, "minilibri-recipe", "+recipe=gpu"),
            pool.submit(check.word_errors),
            *(
                pool.submit(check.tests, f"test_{n}")
                for n in ("step", "acceleration", "gpu_merges", "gpu_sums")
            ),
        ]
        usual, narrow, errors, *_ = (future.result() for future in shared)
    ours, peer, forward = large.get(NATURAL), large.get(COMPILED), large.get("Senone forward")
    figures = [
        ("model=large over torch.compile", ratio(ours, peer), "1 or more"),
        ("+recipe=gpu over that peer", ratio(recipe.get(NATURAL), peer), "2 or more"),
        ("Its dev loss over the default's", ratio(narrow, usual), "1.01 or less"),
        ("eval over training", ratio(large.get("Senone eval"), ours), "2.5 or more"),
        ("forward, in GB/s", ratio(forward, 1e9 / 4 / STATES), "8 or more"),
        ("tdnnf by mmi, million frames/s", ratio(tdnnf.get(NATURAL), 1e6), "4 or more"),
        ("Word errors on AN4, in %", errors, "as on a CPU"),
    ]
    lines = [torch.cuda.get_device_name() if GPU else "No GPU: this was a rehearsal."]
    for name, rates in (("large", large), ("recipe", recipe), ("tdnnf", tdnnf)):
        lines += [f"{rate:>12,.0f} frames/s  {name}: {what}" for what, rate in rates.items()]
    lines += [f"{f'{v:.3f}' if v else 'none':>12}  {what} ({aim})" for what, v, aim in figures]
    lines += [*check.fallbacks(), f"Failed: {', '.join(check.failed) or 'nothing'}."]
    (check.out / "figures.txt").write_text("\n".join([*lines, ""]))
    print(*lines, f"The profile is in {check.out}/profile.log.", sep="\n")
    return bool(check.failed)


def train(*keys):
    """As `senone train`, but in this process, as a worker of its own would claim the card."""
    from senone.jobs.composing import launch
    from senone.trainer.run.coordinator import Coordinator
    from senone.trainer.run.start import prepare
    from tests.trainer.threads import ThreadHost, ThreadWorkers

    def here(config):
        start = prepare(config, 1, GPU).committed()
        Coordinator(start.folder, start.data, start.record, ThreadWorkers(1), lambda *_: None).run()
        print(start.record.progress.best["dev_cross_entropy"])

    command = importlib.import_module("senone.jobs.commands.train")
    command.main, ThreadHost.gpu = here, GPU
    launch("train", "train", command, list(keys))


def profile(out):
    """Of sixteen steps of `model=large`, by kernel."""
    from senone.trainer.acceleration import accelerate
    from senone.trainer.config import OptimizerConfig, TrainingConfig
    from senone.trainer.examples.chunks import Chunks
    from senone.trainer.run.start import prepare
    from senone.trainer.step import Covariances
    from senone.trainer.worker.learner import make_step, start_training

    size, device = (8192, torch.device("cuda", 0)) if GPU else (64, torch.device("cpu"))
    keys = {"model": {} if GPU else {"width": 64}, "optimizer": OptimizerConfig(minibatch=size)}
    start = prepare(TrainingConfig(f"{out}/train", f"{out}/none", epochs=2, **keys), 1, GPU)
    data, model = start.data.open()[0], start.first_model
    step = make_step(start.record.settings, model, data.shards, device)
    start_training(step.weights.module, 0)
    chunks = Chunks(data.read(range(size)), model, step.objective, step.dtype)
    starts = torch.from_numpy(chunks.starts).to(device)
    if GPU:
        accelerate(step, chunks.cut(starts, size))
    step(chunks.cut(starts, size), 1e-3, 0, Covariances.START)
    with torch.profiler.profile() as profiler:
        for number in range(16):
            covariances = Covariances.KEEP if number % 8 else Covariances.OBSERVE
            step(chunks.cut(starts, size), 1e-3, number, covariances)
        float(step.sums[0])
    by = "self_device_time_total" if GPU else "self_cpu_time_total"
    print(profiler.key_averages().table(sort_by=by, row_limit=50, max_name_column_width=90))


if __name__ == "__main__":
    part = {"train": train, "profile": profile}.get(sys.argv[1])
    sys.exit(part(*sys.argv[2:]) if part else main(*sys.argv[1:]))
