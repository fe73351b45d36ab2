"""A recogniser with a sequence model, from AN4's features and Kaldi's phones."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

from senone.errors import SenoneError
from senone.language.edits import edits
from senone.language.spelling import format_transcripts, read_transcripts
from senone.models.model import Model
from senone.recognizer.acoustic.hmm import MARKS, Hmm
from senone.recognizer.building.config import BuildConfig
from senone.shards.reader import Shards
from senone.trainer.config import ObjectiveConfig
from tests.jobs.recognizing import ALONE, SMALL, build, give
from tests.jobs.running import senone
from tests.shards.corpora import contents, shard
from tests.trainer.threads import coordinator

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sequences")]


def word_errors(run, data, hyp, *keys):
    kit = data / "an4/kaldi"
    give(
        "decode", f"run={run}", f"data={kit}/test", f"lm={kit}/lm.arpa", f"out={hyp}", *ALONE, *keys
    )
    said, heard = read_transcripts(kit / "test/text"), read_transcripts(hyp)
    return sum(sum(edits(said[key], heard[key])) for key in said) / 773


def test_it_recognises_with_times_in_real_seconds(sequences, data, tmp_path):
    assert word_errors(sequences, data, tmp_path / "hyp", f"ctm={tmp_path}/ctm") < 0.25
    shard(tmp_path / "test", data=data / "an4/kaldi/test")
    shards, rows = (
        Shards(tmp_path / "test"),
        map(str.split, (tmp_path / "ctm").read_text().splitlines()),
    )
    ends = {key: float(start) + float(length) for key, _, start, length, *_ in rows}
    shares = [
        ends[key] / (frames / 100)
        for key, frames in zip(shards.keys, shards.lengths, strict=True)
        if key in ends
    ]
    assert 0.8 < np.median(shares) < 1 and max(shares) < 1.05


def test_the_lowest_weight_that_tuning_may_pick_keeps_its_paths(sequences, data, tmp_path):
    keys = sequences, data, tmp_path / "hyp", "lm_weight=0.188", "penalty=4"
    assert word_errors(*keys) <= word_errors(*keys, "beam=100") + 0.01


def test_the_tree_gives_the_states_that_were_trained(sequences):
    hmm, biphones = Hmm.load(sequences / "hmm.json"), Model.load(sequences).biphones
    assert hmm.columns == biphones.states
    for number, phone in enumerate(hmm.phones):
        for position, mark in enumerate(MARKS):
            found = [hmm.states(left, (number, position), 0)[0] for left in range(len(hmm.phones))]
            lefts = list(map(biphones.phones.index, hmm.phones))
            assert found == biphones.classes[lefts, biphones.unit(phone + mark)].tolist()


def test_forward_writes_a_row_for_three_frames(sequences, data, tmp_path):
    keys = f"run={sequences}", f"data={sequences}/dev/shards", "join_input=true"
    give("forward", *keys, f"out=ark:{tmp_path}/out.ark", *ALONE)
    shard(tmp_path / "out", data=tmp_path / "out.ark")
    written, features = contents(tmp_path / "out")[0], contents(sequences / "dev/shards")[0]
    assert all(np.array_equal(written[key][:, :40], rows[::3]) for key, rows in features.items())


def test_its_alignments_are_checked_and_serve_as_labels(sequences, data, tmp_path, capsys):
    dev, out = data / "an4/kaldi/dev", tmp_path / "aligned"
    text = read_transcripts(dev / "text")
    swapped = list(text)[::10]
    text |= dict(zip(swapped, [text[key] for key in [*swapped[1:], swapped[0]]], strict=True))
    (tmp_path / "text").write_text(format_transcripts(text))
    give("align", f"run={sequences}", f"data={dev}", f"text={tmp_path}/text", f"out={out}", *ALONE)
    left_out = {line.split()[0] for line in (out / "unaligned.txt").read_text().splitlines()}
    assert len(left_out & set(swapped)) >= 9 and len(left_out - set(swapped)) <= 1

    sets = {"phones": out, "states": out / "states.ark", "kaldi": dev / "phones.ctm"}
    for name, labels in sets.items():
        shard(tmp_path / name, data=dev, labels=labels, max_dropped=0.2)
    ours, theirs = (contents(tmp_path / name)[1] for name in ("phones", "kaldi"))
    same = [
        a == b.split("_")[0] for key in ours for a, b in zip(ours[key], theirs[key], strict=True)
    ]
    assert np.mean(same) > 0.7
    losses = []
    for name in ("phones", "states"):
        keys = {"init": str(sequences), "model": {}}
        tuning = coordinator(tmp_path / name, tmp_path / f"{name}-run", **keys)
        assert tuning.progress.rate_factor == 0.1
        capsys.readouterr()
        give("eval", f"run={sequences}", f"data={tmp_path / name}")
        losses.append(json.loads(capsys.readouterr().out)["cross_entropy"])
    assert losses[1] < 2.5


def test_it_is_adapted_and_still_decodes(sequences, data, tmp_path):
    keys = f"init={sequences}", "epochs=1", "freeze=1"
    run = build(data, tmp_path / "run", *keys, train="dev", labels="")
    assert (run / "hmm.json").read_text() == (sequences / "hmm.json").read_text()
    assert word_errors(run, data, tmp_path / "hyp", "lm_weight=1") < 0.25
    with pytest.raises(SenoneError, match=r"init: \w+ -> None"):
        build(data, run, train="dev", labels="")


@pytest.mark.parametrize("keys", [SMALL, ("model=tiny", "rounds=0")])
def test_a_kaldi_alignment_directory_skips_the_flat_start(data, tmp_path, caplog, keys):
    kit, folder = data / "an4/kaldi", tmp_path / "ali"
    folder.mkdir()
    for name in ("dev/ali.1.gz", "final.mdl", "phones.txt"):
        shutil.copy(kit / name, folder)
    caplog.set_level("INFO")
    run = build(data, tmp_path / "run", *keys, "epochs=1", train="dev", labels=folder)
    model = Model.load(run)
    assert "Flat start" not in caplog.text and model.states == Hmm.load(run / "hmm.json").columns
    assert "EH_B" in model.biphones.units if keys == SMALL else model.biphones is None
    build(data, run, *keys, "epochs=1", train="dev", labels=folder)


def test_labels_may_be_in_several_sets_and_only_they_decide_a_resume(data, tmp_path):
    kit, folder = data / "an4/kaldi", tmp_path / "set [1]"
    rows = (kit / "dev/phones.ctm").read_text().splitlines(keepends=True)
    folder.mkdir()
    (folder / "phones.ctm").write_text("".join(row for row in rows if row < "m"))
    (tmp_path / "rest.ctm").write_text("".join(row for row in rows if row >= "m"))
    keys, run = (*SMALL, "epochs=1", f"labels=['{folder}',{tmp_path}/rest.ctm]"), tmp_path / "run"
    build(data, run, *keys, train="dev", labels="")
    assert sum(len(Shards(run / "shards" / name).keys) for name in ("train", "dev")) == 91
    (folder / "align.log").write_text("A file that holds no labels.")
    build(data, run, *keys, train="dev", labels="")
    with pytest.raises(SenoneError, match="states: None -> 90"):
        build(data, run, *keys, "objective.states=90", train="dev", labels="")
    (tmp_path / "rest.ctm").write_text("".join(row for row in rows[:-9] if row >= "m"))
    with pytest.raises(SenoneError, match=r"labels: \w+ -> "):
        build(data, run, *keys, train="dev", labels="")


def test_the_fast_recipe_is_builds_own_and_the_command_line_beats_it():
    def composed(*keys):
        return yaml.safe_load(senone("build", "+recipe=fast", *keys, "--cfg", "job").stdout)

    assert composed()["rounds"] == 1 and not composed()["model"]
    assert composed("epochs=3")["epochs"] == 3


@pytest.mark.parametrize(
    "keys, labels, message",
    [
        ((), "dev/pdf.ark.gz", "bare state numbers"),
        ((), "train/phones.ctm", "fits only 0 of 91"),
        (("model=tdnnf", "model.nek=3"), "", "Did you mean 'model.neck'"),
    ],
)
def test_a_mistake_is_explained_before_any_training(data, tmp_path, keys, labels, message):
    with pytest.raises(SenoneError, match=message):
        build(data, tmp_path, *keys, train="dev", labels=labels)


@pytest.mark.parametrize(
    "keys, hours, expected",
    [
        ({}, 0.5, ("mmi", "tdnnf", 256, None)),
        ({}, 300, ("mmi", "tdnnf", 1536, None)),
        ({"model": {"layers": 3}}, 30, ("ce", None, 1024, 4)),
        ({"objective": ObjectiveConfig("ce")}, 5, ("ce", None, 512, 4)),
        ({"model": {"_target_": "my.Net", "width": 9}}, 5, ("mmi", "my.Net", 9, None)),
    ],
)
def test_the_final_network_follows_the_keys_and_the_corpus(keys, hours, expected):
    config = BuildConfig(**keys)
    final = config.final(config.objective_name(None), int(hours * 360_000))
    found = final.objective.name, final.model.get("_target_"), final.model["width"], final.epochs
    assert found == expected
    assert "lower" not in replace(config, full_rate=False).final("mmi", 10**7).model
