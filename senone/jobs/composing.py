"""Hydra's part: composes a command's config from its schema, the groups and the overrides."""

import os
import re
import sys
from argparse import ArgumentParser
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from senone.errors import SenoneError, require
from senone.files import explained
from senone.jobs.guard import guard
from senone.jobs.overrides import for_hydra, is_group, key_types
from senone.scratch import scratch
from senone.trainer.config import TrainingConfig

GROUPS = {
    "model": "large",
    "objective": None,
    "optimizer": "natural",
    "schedule": "anneal",
    "merge": "auto",
    "cluster": "local",
}
INIT = re.compile(r"\+*init=(?!null$)")
CONFIGS = Path(__file__).parent.parent / "configs"


class _Failure(BaseException):
    """Gets past Hydra, which would add a banner of its own to an Exception."""


def _writable(node: DictConfig) -> DictConfig:
    """OmegaConf makes a frozen dataclass read-only, to overrides too."""
    OmegaConf.set_readonly(node, None)
    for _, child in node.items_ex(resolve=False):
        if isinstance(child, DictConfig):
            _writable(child)
    return node


def _register(name: str, title: str, command: ModuleType, sweep_folder: str, init: bool) -> None:
    """A command's own `GROUPS` replace the usual choices. None leaves the schema's values.

    With `init`, so does `model`, as the network's shape is then that of a trained one.
    """
    schema, usual = command.Config, GROUPS | getattr(command, "GROUPS", {})
    usual |= {"model": None} if init else {}
    keys = dict(key_types(schema))
    groups = {group: choice for group, choice in usual.items() if is_group(keys.get(group))}
    choices = "".join(
        f"{group}={'|'.join(sorted(path.stem for path in (CONFIGS / group).glob('*.yaml')))}\n"
        for group in groups
    )
    store = ConfigStore.instance()
    store.store("schema", _writable(OmegaConf.structured(schema)))
    store.store(
        name,
        {
            "defaults": [
                "schema",
                *({group: choice} for group, choice in groups.items()),
                "_self_",
                {"override hydra/job_logging": "none"},
                {"override hydra/hydra_logging": "none"},
            ],
            "hydra": {  # Senone names its own folders, and Hydra leaves none
                "run": {"dir": "."},
                "sweep": {"dir": sweep_folder},
                "output_subdir": None,
                "job": {"chdir": False},
                "help": {"template": f"{title}\n\n{choices}\nKeys (??? is required):\n$CONFIG"},
            },
        },
    )


def _own_folder(config: Any, overrides: list[str]) -> Any:
    """Each job of a sweep trains in a folder under `run`, named for its values."""
    parsed = OverridesParser.create().parse_overrides(overrides)
    swept = {override.key_or_group for override in parsed if override.is_sweep_override()}
    named = any(text.startswith("run=") and "${" in text for text in overrides)
    if not isinstance(config, TrainingConfig) or "run" in swept or named:
        return config
    ours = HydraConfig.get().overrides.task
    name = ",".join(text for text in ours if text.lstrip("+").partition("=")[0] in swept)
    return replace(config, run=os.path.join(config.run, re.sub(r"[^\w.,=+-]+", "_", name)))


def _own_recipe(command: str, argument: str) -> str:
    """A recipe's name may mean a file of the command's own, in a folder named for that."""
    key, _, name = argument.partition("=")
    own = key == "+recipe" and (CONFIGS / "recipe" / command / f"{name}.yaml").is_file()
    return f"{key}={command}/{name}" if own else argument


def launch(name: str, title: str, command: ModuleType, arguments: list[str]) -> None:
    sweep = "-m" in arguments or "--multirun" in arguments
    arguments = [for_hydra(argument, command.Config, sweep) for argument in arguments]
    arguments = [_own_recipe(name, argument) for argument in arguments]
    overrides = [argument for argument in arguments if re.match(r"[+~]*[\w./]+=", argument)]
    # Flags go first, because argparse takes one unbroken list of overrides.
    flags = [argument for argument in arguments if argument not in overrides]

    def task(composed: DictConfig) -> None:
        try:
            missing = ", ".join(f"{key}=" for key in sorted(OmegaConf.missing_keys(composed)))
            require(not missing, f"This command needs {missing}.\n{title}")
            config = OmegaConf.to_object(composed)
            guard(name, config)
            command.main(_own_folder(config, overrides) if sweep else config)
        except OSError as error:
            raise _Failure(explained(error)) from error
        except (SenoneError, OmegaConfBaseException) as error:
            raise _Failure(str(error).partition("\n    full_key")[0]) from error

    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us rather than the terminal
    # One of Hydra 1.3's help texts is no string, which argparse refuses since Python 3.14.
    ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    with scratch() if sweep else nullcontext(os.devnull) as sweep_folder:
        _register(name, title, command, str(sweep_folder), any(map(INIT.match, overrides)))
        sys.argv = [f"senone {name}", *flags, *overrides]
        try:
            hydra.main("pkg://senone.configs", name, version_base="1.3")(task)()
        except _Failure as failure:
            raise SenoneError(failure) from failure
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            causes = [str(cause) for cause in (error, error.__cause__) if cause]
            ends = r"\n\s*(?:full_key|Config search path|See https)"
            text = "\n".join(re.split(ends, cause)[0].strip() for cause in causes)
            raise SenoneError(text) from error
