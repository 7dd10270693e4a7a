"""The model as plain numbers in a JSON file."""

import os
from pathlib import Path

import msgspec

from keepwarm import paths
from keepwarm.errors import KeepwarmError

PRIOR = Path(__file__).with_name("prior.json")


class Params(msgspec.Struct, frozen=True):
    ages: list[float]
    hazard: list[float]


def load_prior(path: str | os.PathLike[str] | None = None) -> Params:
    try:
        return msgspec.json.decode(Path(path or PRIOR).read_bytes(), type=Params)
    except msgspec.DecodeError as error:
        raise KeepwarmError(f"{path}: not a keepwarm prior: {error}") from None


def load_params() -> Params:
    try:
        return load_prior(paths.state_file("model.json"))
    except (OSError, KeepwarmError):
        return load_prior()
