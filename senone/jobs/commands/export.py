"""`senone export`."""

from dataclasses import dataclass
from pathlib import Path

from senone.jobs.extras import require_extra
from senone.shards.errors import require
from senone.trainer.model import Model


@dataclass(frozen=True)
class Config:
    run: str
    out: str


def main(config: Config) -> None:
    require_extra("onnx", "onnx")
    from senone.trainer.export import export_onnx

    out = Path(config.out).resolve()
    require(out.suffix.lower() == ".onnx", f"out={config.out} must name a file that ends in .onnx.")
    export_onnx(Model.load(config.run), out)
    print(out)
