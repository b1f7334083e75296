"""Reads how a text encoder is meant to be used, from the files that sentence-transformers saves."""

from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError

from polylogit.errors import PolylogitError, quoted

PoolingMode: TypeAlias = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
# Before version 6, each had a flag. Several are laid side by side, in this order.
_FLAGS: dict[str, PoolingMode] = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
USUAL_LIMIT = 512
_NO_LIMIT = 1_000_000  # a tokenizer that has none states a huge one
_POSITIONS_FROM_TWO = ("roberta", "xlm-roberta", "camembert", "mpnet")

Section = TypeVar("Section", bound=BaseModel)


class TextConfig(NamedTuple):
    is_configured: bool  # False if no file says anything, so that these are the defaults
    pooling: list[PoolingMode]
    unit_length: bool
    truncate_dim: int | None  # how many of a vector's numbers are kept, after every other step
    max_tokens: int
    first_position: int
    prompt: str
    lower_case: bool
    unsupported: str | None  # a step that only the graph itself could take


class _Module(BaseModel):
    type: str
    path: str = ""


class _Modules(RootModel[list[_Module]]):
    root: list[_Module] = []


class _Pooling(BaseModel):
    model_config = ConfigDict(extra="allow")

    pooling_mode: PoolingMode | list[PoolingMode] = []
    include_prompt: bool = True

    def modes(self) -> list[PoolingMode]:
        if isinstance(self.pooling_mode, str):
            return [self.pooling_mode]
        if self.pooling_mode:
            return self.pooling_mode
        return [mode for flag, mode in _FLAGS.items() if getattr(self, flag, False)]


class _Transformer(BaseModel):
    max_seq_length: int | None = Field(None, gt=2, lt=_NO_LIMIT)
    do_lower_case: bool = False


class _Usage(BaseModel):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: int | None = Field(None, gt=0, lt=_NO_LIMIT)


class _ModelLimits(BaseModel):
    model_max_length: float | None = None
    max_position_embeddings: int | None = None
    model_type: str = ""


def read_configuration(folder: Path) -> TextConfig:
    modules = read_config_file(_Modules, folder, "modules.json").root
    paths = {module.type.rpartition(".")[2]: module.path for module in modules}
    pooling = read_config_file(_Pooling, folder, f"{paths.get('Pooling', '1_Pooling')}/config.json")
    modes = pooling.modes()
    if "Pooling" in paths and not modes:
        raise PolylogitError(
            f"its {paths['Pooling']}/config.json, which says how to pool, is missing or empty."
        )
    transformer = read_config_file(_Transformer, folder, "sentence_bert_config.json")
    usage = read_config_file(_Usage, folder, "config_sentence_transformers.json")
    prompt = usage.prompts.get(usage.default_prompt_name or "") or ""
    unsupported = [
        f"a {quoted(kind)} module" for kind in paths if kind not in ("Transformer", "Pooling", "Normalize")
    ]
    if prompt and not pooling.include_prompt:
        unsupported.append("pooling that leaves out the prompt")
    model = read_config_file(_ModelLimits, folder, "config.json")
    first_position = 2 if model.model_type in _POSITIONS_FROM_TWO else 0
    positions = (model.max_position_embeddings or 0) - first_position
    return TextConfig(
        is_configured=bool(modules or modes or transformer.model_fields_set or prompt or usage.truncate_dim),
        pooling=modes or ["mean"],
        unit_length="Normalize" in paths or not modules,
        truncate_dim=usage.truncate_dim,
        max_tokens=_max_tokens(folder, transformer, positions),
        first_position=first_position,
        prompt=prompt,
        lower_case=transformer.do_lower_case,
        unsupported=next(iter(unsupported), None),
    )


def _max_tokens(folder: Path, transformer: _Transformer, positions: int) -> int:
    """Return the configured limit on tokens, within the number of positions that the model has."""
    configured: float | None = transformer.max_seq_length
    if configured is None:
        configured = read_config_file(_ModelLimits, folder, "tokenizer_config.json").model_max_length
    limits = [int(limit) for limit in (positions, configured or 0) if 2 < limit < _NO_LIMIT]
    return min(limits, default=USUAL_LIMIT)


def read_config_file(section: type[Section], folder: Path, name: str) -> Section:
    """Read a JSON file into this model. A missing file gives the defaults."""
    try:
        return section.model_validate_json((folder / name).read_text("utf-8-sig"))
    except FileNotFoundError:
        return section()
    except ValidationError as error:
        fault = error.errors()[0]
        location = f"{fault['loc'][0]}: " if fault["loc"] else ""
        raise PolylogitError(f"its {name} cannot be read: {location}{fault['msg']}") from None
    except (OSError, UnicodeError) as error:
        raise PolylogitError(f"its {name} cannot be read: {error}") from None
