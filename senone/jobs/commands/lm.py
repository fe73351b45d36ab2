"""`senone lm`."""

import json
from dataclasses import dataclass
from pathlib import Path

from senone.language.config import LanguageConfig
from senone.language.tokens import read_sentences
from senone.schemas import narrowed


@dataclass(frozen=True, kw_only=True)
class Config(LanguageConfig):
    text: str
    dev: str
    run: str


def main(config: Config) -> None:
    text, dev = read_sentences(Path(config.text)), read_sentences(Path(config.dev))
    from senone.language.models import LanguageRun  # torch takes seconds to import
    from senone.models.device import take_cores

    take_cores(None)
    run = LanguageRun(config.run)
    run.train(narrowed(LanguageConfig, config), text, dev)
    print(json.dumps({"arpa": str(run.arpa), **run.perplexities(dev)}, ensure_ascii=False))
