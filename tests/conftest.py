import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from senone.shards.build import ShardConfig, build_shards
from senone.shards.sources.synthetic import SyntheticConfig
from tests.outside import need
from tests.trainer.spoken import phone_shards

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    default = Path(__file__).parents[2] / "shared" / "data"
    path = Path(os.environ.get("SENONE_TEST_DATA", default)).resolve()
    need(path.is_dir(), f"the real speech that SENONE_TEST_DATA names ({path})")
    return path


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Synthetic shards: 36,000 frames of 3 speakers, with 20 states."""
    out = tmp_path_factory.mktemp("tiny") / "shards"
    synthetic = SyntheticConfig(hours=0.1)
    build_shards(ShardConfig(data="synthetic", out=str(out), states=20, synthetic=synthetic))
    return out


@pytest.fixture(scope="session")
def phones(tmp_path_factory):
    """Synthetic shards whose labels are 39 phones and silence, from a CTM."""
    return phone_shards(tmp_path_factory.mktemp("phones"), 39)


@pytest.fixture(scope="session")
def an4(data, tmp_path_factory):
    """A folder with AN4's train, dev and test shards."""
    folder = tmp_path_factory.mktemp("an4")
    for name in ("train", "dev", "test"):
        source = data / "an4" / "kaldi" / name
        labels = None if name == "test" else str(source / "pdf.ark.gz")
        build_shards(ShardConfig(data=str(source), labels=labels, out=str(folder / name)))
    return folder


def pytest_sessionstart():
    if not torch.cuda.is_available():  # Triton reads this when it is imported
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    torch.set_num_threads(1)
    for item in items:
        cluster = item.callspec.params.get("cluster") if hasattr(item, "callspec") else None
        if cluster in ("slurm", "sge"):  # one test at a time has a scheduler's queue
            item.add_marker(pytest.mark.xdist_group(cluster))
        elif "speech" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("speech"))
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
