"""Makes a set of shards: lists the corpus, shares the writing out, checks, and publishes."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from senone.shards.corpus import read_corpus
from senone.shards.errors import SenoneError, require, require_at_least, require_choice
from senone.shards.files import published
from senone.shards.formats import kaldi
from senone.shards.labels import MAX_STATES, Spool, spool_labels
from senone.shards.manifest import INDEX, MANIFEST, NORMALIZATIONS, Manifest, shard_name
from senone.shards.summary import Summary
from senone.shards.synthetic import STATES, SyntheticConfig, synthetic_corpus
from senone.shards.utterance import Utterance
from senone.shards.writer import ShardTask, write_shard

log = logging.getLogger(__name__)
WriteAll = Callable[[list[ShardTask]], None]
SHARD_UTTERANCES = 64, 1024  # least and most
WANTED_SHARDS = 64
SPOOL = "labels.spool"


@dataclass(frozen=True)
class ShardConfig:
    data: str
    out: str
    labels: str | None = None
    states: int | None = None
    normalize: str = "speaker"
    max_dropped: float = 0.05  # share of the utterances
    overwrite: bool = False
    synthetic: SyntheticConfig = field(default_factory=SyntheticConfig)

    def __post_init__(self) -> None:
        require_choice("normalize", self.normalize, NORMALIZATIONS)
        require_at_least(1, states=self.states)
        require((self.states or 0) <= MAX_STATES, f"states= is limited to {MAX_STATES:,}.")
        require(0 <= self.max_dropped <= 1, "max_dropped is a share, from 0 to 1.")


def write_in_turn(tasks: list[ShardTask]) -> None:
    for task in tasks:
        write_shard(task)


def build_shards(config: ShardConfig, write_all: WriteAll = write_in_turn) -> Manifest:
    out = Path(config.out).resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        require((out / MANIFEST).exists(), f"{out} exists and is not shards: choose another out=.")
        require(config.overwrite, f"{out} already holds shards: overwrite=true replaces them.")
    draft = out.with_name(f".{out.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        manifest = _build(config, draft, write_all)
        _publish(draft, out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return manifest


def _build(config: ShardConfig, draft: Path, write_all: WriteAll) -> Manifest:
    utterances, spool = _list(config, draft / SPOOL)
    summary = Summary({u.key: u.speaker for u in utterances}, spool.states if spool else None)
    total = len(utterances)
    if spool:
        summary.dropped += [
            (u.key, "no labels", "") for u in utterances if u.key not in spool.places
        ]
        utterances = [u for u in utterances if u.key in spool.places]
        _require_few(summary.dropped, total, config.max_dropped)

    size = min(max(len(utterances) // WANTED_SHARDS, SHARD_UTTERANCES[0]), SHARD_UTTERANCES[1])
    tasks = []
    for number, start in enumerate(range(0, len(utterances), size)):
        group = utterances[start : start + size]
        places = [spool.places[u.key] for u in group] if spool else None
        tasks.append(ShardTask(draft / shard_name(number), group, draft / SPOOL, places))
    write_all(tasks)
    for task in tasks:
        summary.add(task.path)
    _require_few(summary.dropped, total, config.max_dropped)
    if summary.dropped:
        log.warning("Dropped %s\ndropped.txt lists them.", _reasons(summary.dropped, total))
        listing = "".join("\t".join(row) + "\n" for row in sorted(summary.dropped))
        (draft / "dropped.txt").write_text(listing, encoding="utf-8")
    if summary.trimmed:
        log.info("Trimmed a frame or two from %d utterances to match labels.", summary.trimmed)

    index, manifest = summary.describe(config.normalize, {}, None)
    with published(draft / INDEX) as path:
        index.save(path)
    manifest.save(draft)
    return manifest


def _list(config: ShardConfig, path: Path) -> tuple[list[Utterance], Spool | None]:
    states = config.states
    if config.data == "synthetic":
        require(config.labels is None, "data=synthetic makes its own labels: drop labels=.")
        states = states or STATES
        utterances, labels = synthetic_corpus(config.synthetic, states)
    else:
        utterances = read_corpus(Path(config.data))
        if config.labels is None:
            return utterances, None
        labels = kaldi.read_vectors(Path(config.labels))
    spool = spool_labels(labels, {u.key for u in utterances}, states, str(config.labels), path)
    if spool.unused:
        log.warning(
            "Left out labels for %d utterances that the data lacks, such as '%s'.",
            len(spool.unused),
            spool.unused[0],
        )
    return utterances, spool


def _reasons(dropped: list[tuple[str, str, str]], total: int) -> str:
    examples = defaultdict(list)
    for key, reason, particulars in dropped:
        examples[reason].append(f"'{key}'" + (f" ({particulars})" if particulars else ""))
    lines = [f"  {len(keys)} for {reason}, such as {keys[0]}" for reason, keys in examples.items()]
    return "\n".join([f"{len(dropped)} of {total} utterances:", *lines])


def _require_few(dropped: list[tuple[str, str, str]], total: int, share: float) -> None:
    if len(dropped) > share * total or len(dropped) == total:
        raise SenoneError(
            f"No shards were written, because this would drop {_reasons(dropped, total)}\n"
            f"Mend the input, or raise max_dropped={share:g} to accept the loss."
        )


def _publish(draft: Path, out: Path) -> None:
    """Move the new set in, manifest last. Whatever else the user keeps in `out` stays."""
    out.mkdir(exist_ok=True)
    for old in [out / MANIFEST, out / "dropped.txt", *out.glob("shard-*.h5")]:
        old.unlink(missing_ok=True)
    for new in [*draft.glob("*.h5"), *draft.glob("dropped.txt"), draft / MANIFEST]:
        new.replace(out / new.name)
