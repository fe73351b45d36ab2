"""The main job on real speech, judged by Kaldi's decoder."""

import json
import re
import subprocess

import pytest

from tests.jobs.running import assert_clean, senone
from tests.outside import need_programs

pytestmark = pytest.mark.slow
DECODE = """latgen-faster-mapped --acoustic-scale=0.1 --beam=13 --lattice-beam=1 --max-active=3000
    --allow-partial=true --determinize-lattice=false final.mdl HCLG.fst"""


def word_error_rate(kit, loglikes):
    def kaldi(*command, text=None):
        done = subprocess.run(
            command, cwd=kit, input=text, capture_output=True, text=True, check=True
        )
        return done.stdout

    words = dict(line.split()[::-1] for line in (kit / "words.txt").read_text().splitlines())
    lines = kaldi(*DECODE.split(), f"ark:{loglikes}", "ark:/dev/null", "ark,t:-").splitlines()
    text = "".join(
        f"{key} {' '.join(map(words.get, ids))}\n" for key, *ids in map(str.split, lines)
    )
    score = kaldi("compute-wer", "--text", "--mode=strict", "ark:test/text", "ark:-", text=text)
    return float(re.match(r"%WER (\S+)", score)[1])


@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
def test_kaldi_decodes_our_model(data, an4, tmp_path, cluster):
    need_programs("latgen-faster-mapped")
    run, kit = tmp_path / "run", data / "an4/kaldi"
    site = f"cluster={cluster}", "cluster.workers=2", "cluster.gpus=0", "cluster.interface=lo"
    sets = f"data={an4}/train", f"dev={an4}/dev"
    senone("train", *sets, f"run={run}", "model=small", "epochs=3", *site)
    assert_clean(run, cluster)
    metrics = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [(line["frames"], line["workers"]) for line in metrics] == [(228_486, 2)] * 3
    senone("forward", f"run={run}", f"data={an4}/test", f"out=ark:{tmp_path}/loglikes.ark")
    rate = word_error_rate(kit, tmp_path / "loglikes.ark")
    assert rate <= 12
