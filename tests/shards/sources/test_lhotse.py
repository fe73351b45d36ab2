"""Manifests that Lhotse writes, against what Lhotse reads from them."""

import kaldi_native_io
import lhotse
import numpy as np
import pytest
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.features import io as storage
from lhotse.kaldi import load_kaldi_data_dir

from senone.errors import SenoneError
from senone.jobs.sharding import transcripts_of
from senone.shards.sources.features import FeatureConfig, FeatureKeys, compute_features
from tests.shards.corpora import assert_same
from tests.shards.sources.sounds import features, speech, write

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def call(tmp_path):
    samples = np.stack([speech(12), speech(12, seed=1) // 4], 1)
    recording = Recording.from_file(write(tmp_path / "call.wav", samples))
    supervisions = [
        SupervisionSegment("a", "call", 0.503, 2.0, 0, "one two", speaker="A"),
        SupervisionSegment("b", "call", 4.126, 7.007, 1, "three", speaker="B"),
    ]
    return RecordingSet.from_recordings([recording]), SupervisionSet.from_segments(supervisions)


def trimmed(call):
    return CutSet.from_manifests(*call).trim_to_supervisions(keep_overlapping=False).to_eager()


def heard(cuts, channel=0):
    samples = {cut.id: cut.load_audio()[channel] * 32768 for cut in cuts}
    return {key: compute_features(ours, FeatureConfig()) for key, ours in samples.items()}


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.json", "cuts.yaml"])
def test_a_cut_has_its_own_channel_and_words(tmp_path, call, name):
    (cuts := trimmed(call)).to_file(tmp_path / name)
    assert_same(features(tmp_path / name), heard(cuts))
    assert transcripts_of(str(tmp_path), None) == {"a": ["one", "two"], "b": ["three"]}


def test_a_cut_of_several_channels_gives_the_one_that_is_supervised_or_chosen(tmp_path, call):
    cuts = CutSet.from_manifests(call[0], call[1].filter(lambda s: s.id == "b").to_eager())
    cuts.to_file(tmp_path / "cuts.jsonl")
    assert_same(features(tmp_path), heard(cuts, 1))
    assert_same(features(tmp_path, channel=0), heard(cuts, 0))


def test_the_channel_key_applies_to_recordings(tmp_path, call):
    call[0].to_file(tmp_path / "recordings.jsonl")
    assert_same(features(tmp_path, channel=1), heard([call[0]["call"].to_cut()], 1))


def test_perturbed_cuts_sound_as_in_lhotse(tmp_path, call):
    (cuts := trimmed(call).perturb_speed(1.1).perturb_volume(0.5)).to_file(tmp_path / "cuts.jsonl")
    found = features(tmp_path)
    for key, expected in heard(cuts).items():
        assert found[key].shape == expected.shape
        assert np.abs(found[key] - expected)[:, :36].mean() < 0.05


def test_a_folder_of_several_sets_is_not_one_corpus(tmp_path, call):
    for name, supervision in zip(("train", "test"), call[1], strict=True):
        call[0].to_file(tmp_path / f"x_recordings_{name}.jsonl.gz")
        ours = SupervisionSet.from_segments([supervision])
        ours.to_file(tmp_path / f"x_supervisions_{name}.jsonl.gz")
    with pytest.raises(SenoneError, match=r"several.*x_supervisions_test.jsonl.gz, x_super"):
        features(tmp_path)
    path = tmp_path / "x_supervisions_test.jsonl.gz"
    assert_same(features(path), {"b": heard(trimmed(call))["b"]})
    assert transcripts_of(str(path), None) == {"b": ["three"]}


def test_the_pieces_of_a_split_set_are_one_corpus(tmp_path, call):
    trimmed(call).split_lazy(tmp_path, 1, prefix="cuts_train")
    assert list(features(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize(
    "writer",
    [
        *("LilcomChunky", "LilcomFiles", "LilcomHdf5", "ChunkedLilcomHdf5"),
        *("NumpyFiles", "NumpyHdf5", "Kaldi"),
    ],
)
def test_stored_features_are_the_ones_that_lhotse_loads(tmp_path, call, writer):
    whole = CutSet.from_cuts(CutSet.from_manifests(*call)[0].to_mono())
    extractor, kind = lhotse.Mfcc(), getattr(storage, f"{writer}Writer")
    stored = whole.compute_and_store_features(extractor, tmp_path / "f", storage_type=kind)
    cuts = CutSet.from_cuts(
        [*iter(stored.trim_to_supervisions()), *iter(stored.cut_into_windows(5))]
    )
    cuts.to_file(tmp_path / "cuts.jsonl")
    expected = {cut.id: cut.load_features() for cut in cuts}
    lhotse.close_cached_file_handles()
    assert_same(features(tmp_path), expected)
    assert features(tmp_path, features=FeatureKeys(kind="fbank"))["a"].shape == (198, 40)

    (apart := tmp_path / "apart").mkdir()
    ours = (lhotse.utils.fastcopy(cut.features, recording_id="call") for cut in stored)
    lhotse.FeatureSet.from_features(ours).to_file(apart / "feats.jsonl")
    call[1].to_file(apart / "supervisions.jsonl")
    assert_same(features(apart), {key: expected[key] for key in "ab"})


@pytest.mark.parametrize("segments", [True, False])
def test_manifests_from_kaldi_import(tmp_path, segments):
    places = {"a": "talk 0.5 1.5", "b": "talk 2.0 3.0"}
    recordings = ["talk"] if segments else places
    tables = {
        "wav.scp": {
            k: write(tmp_path / f"{k}.wav", speech(3 if segments else 1.0249)) for k in recordings
        },
        "reco2dur": dict.fromkeys(recordings, 3 if segments else 1.0249),
        "utt2spk": dict.fromkeys(places, "s"),
        "text": dict.fromkeys(places, "yes"),
    } | ({"segments": places} if segments else {})
    for name, table in tables.items():
        (tmp_path / name).write_text("".join(f"{key} {value}\n" for key, value in table.items()))
    rows = {key: np.random.default_rng(ord(key)).random((100, 13), "f4") for key in places}
    with kaldi_native_io.FloatMatrixWriter(f"ark,scp:{tmp_path}/a.ark,{tmp_path}/feats.scp") as w:
        for key, matrix in rows.items():
            w.write(key, matrix)
    (out := tmp_path / "lhotse").mkdir()
    manifests = load_kaldi_data_dir(tmp_path, 16_000, 0.01)
    for name, manifest in zip(("recordings", "supervisions", "features"), manifests, strict=True):
        manifest.to_file(out / f"{name}.jsonl.gz")
    assert_same(features(out), rows)
    assert_same(features(out / "features.jsonl.gz"), rows)
    (cuts := CutSet.from_manifests(*manifests)).to_file(out / "cuts.jsonl.gz")
    assert_same(features(out), {cut.id: cut.load_features() for cut in cuts})
