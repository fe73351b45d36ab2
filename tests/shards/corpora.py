"""Small corpora for tests, and their shards read back."""

import kaldi_native_io
import numpy as np

from senone.shards.build import ShardConfig, build_shards
from senone.shards.reader import Shards
from senone.shards.selection import Selection


def random_corpus(count=6, frames=20, dim=4, states=5):
    random = np.random.default_rng(0)
    keys = [f"u{number:03d}" for number in range(count)]
    features = {
        k: random.normal(5, 2, (frames + n % 7, dim)).astype("f4") for n, k in enumerate(keys)
    }
    return features, {k: random.integers(states, size=len(v)) for k, v in features.items()}


def write_directory(root, features, labels=None, speakers=None):
    """A recipe with corpus/set/feats.scp, whose paths start at its root. Returns shard's keys."""
    folder = root / "corpus" / "set"
    folder.mkdir(parents=True, exist_ok=True)
    scp = folder / "feats.scp"
    with kaldi_native_io.FloatMatrixWriter(f"ark,scp:{root}/feats.ark,{scp}") as writer:
        for key, matrix in features.items():
            writer.write(key, matrix)
    scp.write_text(scp.read_text().replace(f"{root}/", ""))
    if speakers:
        (folder / "utt2spk").write_text("".join(f"{k} {v}\n" for k, v in speakers.items()))
    if labels is None:
        return {"data": folder}
    text = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in labels.items())
    (root / "labels.txt").write_text(text)
    return {"data": folder, "labels": root / "labels.txt"}


def shard(out, **keys):
    keys = {k: str(v) if hasattr(v, "parts") else v for k, v in keys.items()}
    return build_shards(ShardConfig(out=str(out), **keys))


def contents(folder, normalize="none"):
    """Each utterance's features, and its labels: as names, where they have them."""
    shards = Shards(folder, normalize)
    window = Selection.of(shards).read(range(shards.manifest.frames))
    symbols = shards.manifest.symbols
    labels = np.array(symbols)[window.labels] if symbols else window.labels
    return tuple(
        dict(zip(shards.keys, np.split(rows, window.edges[1:-1]), strict=True))
        for rows in (window.features, labels)
    )


def assert_same(found, expected, atol=0):
    assert sorted(found) == sorted(expected)
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], atol=atol, rtol=0, strict=False)
        assert np.shape(found[key]) == np.shape(expected[key])
