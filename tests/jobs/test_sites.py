"""Sites differ: their variables, cards, clocks and disks. The GPUs here are scripts and stubs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from senone.errors import SenoneError
from senone.jobs.cluster import keys
from senone.jobs.cluster.config import ClusterConfig
from senone.jobs.cluster.gpus import claim_gpu, visible_gpus
from senone.jobs.cluster.launchers import cancel_all, launcher_for
from senone.jobs.cluster.worker.environment import set_variables
from senone.jobs.cluster.worker.scratch import Copy
from senone.jobs.report.events import RUNNING, Events
from senone.models.builds import needed_build
from senone.models.device import choose_device, has_triton, product_dtype
from tests.jobs.running import queue, wait_for, wrap
from tests.outside import need_programs

pytestmark = pytest.mark.slow
SMALL = {"gpus": 0, "memory": "1G", "poll_seconds": 2}
slurm = pytest.mark.parametrize("cluster", ["slurm"], indirect=True)


@pytest.fixture(autouse=True)
def own_environment(tmp_path):
    with mock.patch.dict(os.environ, PATH=f"{tmp_path}/bin:{os.environ['PATH']}"):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        yield


def cards(tmp_path, *rows):
    wrap(tmp_path / "bin", "nvidia-smi", "".join(f"echo '{row}'\n" for row in rows) + "exit")


@slurm
def test_slurms_variables_do_not_leak_in(tmp_path, cluster):
    leaks = {"SBATCH_PARTITION": "no", "SBATCH_JOB_NAME": "x", "SQUEUE_STATES": "failed"}
    leaks |= {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_CPU": "7", "TMPDIR": str(tmp_path)}
    launcher = launcher_for(ClusterConfig(cluster, **SMALL), tmp_path)
    with mock.patch.dict(os.environ, leaks):
        job = launcher.submit(["bash", "-c", "env; sleep 600"], "one")
        assert launcher.states()[job].name == "one"
        wait_for(lambda: launcher.log(job).exists() and "\nPWD=" in launcher.log(job).read_text())
        assert cancel_all(launcher) == [job]
    lines = launcher.log(job).read_text().splitlines()
    assert not {f"{name}={value}" for name, value in leaks.items()} & set(lines)


@slurm
def test_jobs_on_another_cluster(tmp_path, cluster):
    """That takes slurmdbd, so wrappers demand the option, and answer in its form."""
    demand = '[[ " $* " == *" --clusters=far "* ]] || exit 1\n'
    wrap(
        tmp_path / "bin",
        "sbatch",
        demand + 'echo "$(grep -v far "${@: -1}" | $REAL --parsable -H);far"; exit',
    )
    for name in ("squeue", "scancel"):
        wrap(tmp_path / "bin", name, demand + "echo CLUSTER: far; shift")
    launcher = launcher_for(ClusterConfig(cluster, directives=["-M far"], **SMALL), tmp_path)
    job = launcher.submit(["true"])
    assert job.isdecimal() and cancel_all(launcher) == [job]
    (tmp_path / "bin/squeue").unlink()
    assert not queue(cluster)


def test_grid_engines_memory_is_for_each_slot(tmp_path):
    def script(**more):
        return launcher_for(ClusterConfig("sge", memory="8G", threads=4, **more), tmp_path).script(
            []
        )

    assert "h_rss=2048M" in script() and "h_rss=8192M" in script(threads_request="")


@pytest.mark.parametrize("granted", ["1", "gpu1", "GPU-b", "1 0"])
def test_grid_engines_grant_is_honoured(tmp_path, granted):
    cards(tmp_path, "0, GPU-a, 0", "1, GPU-b, 900")
    os.environ |= {"SGE_HGR_m_mem_free": "8.000G", "SGE_HGR_card": granted}
    claim_gpu(ClusterConfig("sge", gpu_request="-l card=1"))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-b"


def test_a_number_in_cuda_visible_devices_is_cudas_own(tmp_path):
    need_programs("gcc")
    source = """#include <string.h>
        int cuInit(int flags) { return 0; }
        int cuDeviceGetCount(int *count) { *count = 1; return 0; }
        int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xbb, 16); return 0; }"""
    library = "gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"
    subprocess.run(library, input=source, text=True, check=True)
    fastest = "GPU-" + "-".join("b" * count for count in (8, 4, 4, 4, 12))
    cards(tmp_path, "0, GPU-slow, 0", f"1, {fastest}, 7")
    os.environ |= {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(tmp_path)}
    assert visible_gpus() == {fastest: 7}


@pytest.mark.parametrize(
    "card, build",
    [
        ("7.0, 580.65", "cu126"),
        ("9.0, 550.54", "cu126"),
        ("10.0, 575.1", "cu129"),
        ("7.5, 580.1", "cu132"),
    ],
)
def test_the_build_of_torch_is_named_and_installed(tmp_path, request, card, build):
    cards(tmp_path, card)
    assert needed_build() == build
    broken = mock.patch("torch.ones", side_effect=RuntimeError("no kernel image is available"))
    with broken, mock.patch("torch.version.cuda", "12.0"), pytest.raises(SenoneError) as caught:
        choose_device(True)
    assert "no kernel image" in str(caught.value) and f"install CUDA={build}" in str(caught.value)
    plan = subprocess.check_output(
        ["make", "-nB", "install"], cwd=request.config.rootpath, text=True
    )
    assert (f"/whl/{build}" in plan) == (build != "cu132")
    assert ("torch==2.13.0" in plan) == build.startswith("cu12")


def test_a_card_that_only_emulates_bfloat16_gets_float32():
    with mock.patch(
        "torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation
    ):
        assert product_dtype("auto", torch.device("cuda")) == torch.float32


@pytest.mark.parametrize(
    "capability, fault, said",
    [((8, 0), None, ""), ((6, 0), None, "too old"), ((8, 0), RuntimeError("no cc"), "no cc")],
)
def test_triton_is_used_only_where_it_works(caplog, capability, fault, said):
    with (
        mock.patch("senone.models.device.import_module", side_effect=fault),
        mock.patch("torch.cuda.get_device_capability", return_value=capability),
    ):
        assert has_triton.__wrapped__(torch.device("cuda")) == (not said)
    assert said in caplog.text


def test_nccl_takes_the_interface_and_spares_the_survivors(tmp_path):
    os.environ["NCCL_SOCKET_IFNAME"] = "eth9"
    set_variables(ClusterConfig("slurm", interface="lo"), "127.0.0.1", tmp_path)
    assert os.environ["NCCL_SOCKET_IFNAME"] == "=lo"
    assert os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] == "0"


def test_the_last_worker_on_a_node_removes_its_one_copy(tiny, tmp_path):
    copied = []
    host = SimpleNamespace(busy=nullcontext, pause=lambda _: 0, heartbeat=lambda: copied.append(1))
    copies = [Copy(tiny, str(tmp_path)) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        (folder,) = set(threads.map(lambda copy: copy.fill(host), copies))
    assert len(copied) == len([*tiny.glob("*.h5"), *tiny.glob("*.json")])
    for copy in copies:
        assert (folder / "index.h5").read_bytes() == (tiny / "index.h5").read_bytes()
        copy.leave()
    assert not list(tmp_path.iterdir())


def test_the_certificate_holds_by_a_clock_that_is_years_out(tmp_path):
    need_programs("openssl")
    path = keys.make(tmp_path) / keys.CERTIFICATE_FILE
    for moment in ("86400", "4000000000"):
        subprocess.run(["openssl", "verify", "-attime", moment, "-CAfile", path, path], check=True)


def test_numba_caches_with_a_read_only_install_and_home(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from senone.compiled import compiled\n@compiled\ndef one():\n    return 1\n"
    )
    (tmp_path / "__pycache__").touch()  # a file in the folder's place stops root too
    code = "import loop; loop.one(); print(sum(loop.one.stats.cache_hits.values()))"
    places = {"HOME": "/dev/null", "TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    hits = [
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=places)
        for _ in "12"
    ]
    assert hits == [b"0\n", b"1\n"]


def test_a_resumed_run_goes_on_in_the_same_event_file(tmp_path):
    metrics = [{"epoch": epoch, "dev_accuracy": 0.5, "devices": ["CPU"]} for epoch in (1, 2)]
    (tmp_path / "events.out.tfevents.1.old").touch()
    for epochs, frames in ((1, [100, 101, 300]), (2, [200, 1500])):
        events = Events(tmp_path, 1000)
        for done in frames:
            events.beside(lambda *_: None)(done, 2.0)
        events.update(metrics[:epochs])
        with events.path.open("ab") as file:
            file.write(b"\x40\0\0" * (epochs == 1))  # as a kill leaves it
    read = EventAccumulator(str(tmp_path)).Reload()
    assert [point.step for point in read.Tensors(RUNNING)] == [100, 300, 1500]
    assert [point.step for point in read.Tensors("dev_accuracy")] == [1, 2]
    assert len(list(tmp_path.iterdir())) == 1
