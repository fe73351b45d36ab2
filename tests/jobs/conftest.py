import os

import pytest

from tests.jobs.running import senone, training
from tests.outside import need


@pytest.fixture(scope="session")
def reference(tiny, tmp_path_factory):
    """A run of the tests' recipe on one worker, with no fault."""
    run = tmp_path_factory.mktemp("reference")
    senone("train", *training(tiny, run, workers=1))
    return run


@pytest.fixture(params=["slurm", "sge"])
def cluster(request):
    """Only the schedulers that .ci/ starts, never a site's: these tests cancel what they find."""
    name = request.param
    need(name == "local" or os.environ.get(f"SENONE_TEST_{name.upper()}"), f".ci/{name}.sh up")
    return name
