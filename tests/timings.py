"""Times each command and Python call on a small and a large input, on one core.

    python -m tests.timings OUT DATA RECOGNISER [WORD ...]

RECOGNISER was built on Mini LibriSpeech. Words choose rows, which may need earlier rows' files.
"""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ONE = "cluster.workers=1 cluster.threads=1"
LM = "lm={ml}/lm.arpa"
TRAIN = "train data=shards epochs=1 " + ONE
DECODE = f"decode run={{built}} data={{speech}} {LM} {ONE}"
# Each command runs in each size's own folder.
COMMANDS = {
    "shard, features": "shard data={speech} labels={speech}/phones.ctm.gz out=shards " + ONE,
    "shard, audio": "shard data={audio} out=audio " + ONE,
    "shard, manifest": "shard data=clips.json out=clips " + ONE,
    "inspect": "inspect data=shards",
    "train, narrow": TRAIN + " model=narrow run=narrow",
    "train, tdnnf by mmi": TRAIN + " model=tdnnf objective=mmi run=tdnnf",
    "train, conformer": TRAIN + " model=conformer objective=mmi run=conformer",
    "train, init": TRAIN + " init=narrow freeze=3 run=tuned",
    "status": "status run=narrow",
    "report": "report run=narrow",
    "eval": "eval run=tdnnf data=shards",
    "forward": "forward run={built} data={speech} out=ark:/dev/null " + ONE,
    "forward, tandem": "forward run=narrow data={speech} output=tandem out=tandem.h5 " + ONE,
    "export, onnx": "export run={exported} out=model.onnx",
    "export, nnet3": "export run={exported} format=nnet3 out=nnet3",
    "build": "build data={audio} lexicon={an4}/audio/lexicon.dic run=built " + ONE,
    "build, init": "build data={audio} lexicon={an4}/audio/lexicon.dic init={built} run=new " + ONE,
    "decode": DECODE + " out=hyp",
    "decode, ctm and nbest": DECODE + " out=best ctm=ctm nbest=10",
    "align": "align run={built} data={speech} out=aligned " + ONE,
    "score": "score ref={speech}/text hyp=hyp",
    "score, ctm": "score ref=aligned/words.ctm hyp=ctm",
    "lm": "lm text=words dev={ml}/dev/text units=words run=lm",
    "perplexity": "perplexity run=lm text=words",
    "rescore": "rescore run=lm nbest=best.nbest dev=best.nbest dev_text={speech}/text out=again",
    "vocabulary": "vocabulary text=korean size=20000 run=units",
    "segment": "segment run=units text=korean out=segmented",
    "g2p": "g2p lexicon=lexicon run=g2p " + ONE,
    "pronounce": "pronounce run=g2p words=wanted out=pronounced",
    "detect": "detect data={kaldi} labels={kaldi}/phones.ctm dev={an4}/kaldi/dev "
    "dev_labels={an4}/kaldi/dev/phones.ctm run=detect " + ONE,
    "ssm": "ssm data={kaldi} dev={an4}/kaldi/dev run=ssm",
}
PYTHON = """
import sys, time, numpy, soundfile, pathlib
def timed(name, call):
    began = time.process_time()
    found = call()
    print(f"{name}: {time.process_time() - began:.2f} s", flush=True)
    return found
built, lm, folder = sys.argv[1:]
model = timed("load, with imports", lambda: __import__("senone").load(built))
audio = numpy.concatenate([soundfile.read(p)[0] for p in sorted(pathlib.Path(folder).iterdir())])
timed("first transcribe", lambda: model.transcribe(audio[:16000], lm=lm, rate=16000))
for seconds in (10, 1800):
    heard, frames = audio[: 16000 * seconds], numpy.random.normal(10, 3, (100 * seconds, 40))
    timed(f"transcribe, {seconds} s", lambda: model.transcribe(heard, lm=lm, rate=16000))
    timed(f"score, {seconds} s", lambda: model.score(frames))
"""
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}


def prepared(folder, data, built, large):
    """Writes the size's texts, and returns its paths."""
    ml, an4, step = data / "minilibri", data / "an4", 1 if large else 20
    speech, audio, kaldi = (
        corpus / ("train" if large else "dev") for corpus in (ml, an4 / "audio", an4 / "kaldi")
    )
    lexicon = (ml / "lexicon.txt").read_text().splitlines(True)[::step]
    korean = gzip.decompress((data / "korean/train.txt.gz").read_bytes()).decode()
    texts = {
        "words": (ml / "train/text").read_text().splitlines(True)[::step],
        "korean": korean.splitlines(True)[::step],
        "lexicon": lexicon,
        "clips.json": [json.dumps({"audio_filepath": str(p)}) + "\n" for p in audio.glob("*/*")],
        "wanted": [line.split()[0] + "\n" for line in lexicon],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in texts.items():
        (folder / name).write_text("".join(lines))
    exported = built if large else "narrow"
    return {"speech": speech, "audio": audio, "kaldi": kaldi, "exported": exported}


def timed(command, folder):
    """CPU seconds, with the workers'; seconds by the clock; and the largest process's memory."""
    began = time.perf_counter()
    with (folder / "log").open("a") as log:
        options = {"cwd": folder, "stdout": log, "stderr": log, "env": ENVIRONMENT}
        process = subprocess.Popen([sys.executable, "-m", "senone", *command], **options)
        _, status, used = os.wait4(process.pid, 0)
    seconds = f"{used.ru_utime + used.ru_stime:.1f} s ({time.perf_counter() - began:.1f})"
    return f"FAILED: see {folder}/log" if status else f"{seconds}, {used.ru_maxrss // 1024} MB"


def main(out, data, built, words):
    folders = out / "small", out / "large"
    sizes = {folder: prepared(folder, data, built, folder.name == "large") for folder in folders}
    shared = {"ml": data / "minilibri", "an4": data / "an4", "built": built}
    for name, command in COMMANDS.items():
        if not words or any(word in name for word in words):
            times = (
                timed([key.format(**shared, **paths) for key in command.split()], folder)
                for folder, paths in sizes.items()
            )
            print(name, *times, sep=" | ", flush=True)
    if not words or "python" in words:
        paths = built, data / "minilibri/lm.arpa", data / "an4/audio/train/flac"
        subprocess.run([sys.executable, "-c", PYTHON, *paths], env=ENVIRONMENT, check=True)


if __name__ == "__main__":
    main(*(Path(name).resolve() for name in sys.argv[1:4]), sys.argv[4:])
