"""From the path in `data=` to a list of utterances."""

from pathlib import Path

from senone.shards.errors import require
from senone.shards.formats import kaldi
from senone.shards.formats.tables import read_table
from senone.shards.utterance import Utterance


def read_corpus(folder: Path) -> list[Utterance]:
    """A Kaldi data directory's utterances, sorted by key."""
    scp = folder / "feats.scp"
    require(scp.is_file(), f"{scp} does not exist: data= must be a Kaldi data directory.")
    sources = kaldi.read_scp(scp)
    require(sources, f"{scp} lists no utterances.")
    utt2spk = folder / "utt2spk"
    speakers = read_table(utt2spk) if utt2spk.exists() else {key: key for key in sources}
    for key in sources:
        require(key in speakers, f"{utt2spk} has no speaker for '{key}', which {scp} lists.")
    return [Utterance(key, speakers[key], sources[key]) for key in sorted(sources)]
