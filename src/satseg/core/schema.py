"""Strict schemas for the TOML that users write, with errors that name the key."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from satseg.core.errors import InputError, MissingError, unknown


def split_names(value: Any) -> Any:
    """Accept `a,b` wherever a list of names is expected, and numbers as names."""
    if isinstance(value, str | int):
        return [name.strip() for name in str(value).split(",") if name.strip()]
    if isinstance(value, list | tuple):
        return [str(name) if isinstance(name, int) else name for name in value]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class Schema(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validate `values`; `origin` tells the user where they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                *tables, name = map(str, problem["loc"])
                kind = f"key in {'.'.join(tables)}:" if tables else "key"
                cause = str(unknown(kind, name, _keys_beside(cls, problem["loc"])))
            else:
                cause = problem["msg"].removeprefix("Value error, ")
                shown = problem["type"] != "missing" and not isinstance(problem["input"], dict)
                key += f" = {problem['input']!r:.60}" if shown else ""
                cause = f"{key}: {cause}." if key else f"{cause}."
            raise InputError(f"{origin}: {cause}") from None

    @classmethod
    def parse_json(cls, text: str, origin: object) -> Self:
        try:
            return cls.parse(json.loads(text), origin)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{origin} holds damaged JSON ({error}). Make it again.") from None


def _keys_beside(schema: type[Schema], location: tuple[int | str, ...]) -> list[str]:
    """The keys that are allowed in the table where an unknown one stands."""
    for part in location[:-1]:
        if field := schema.model_fields.get(str(part)):
            nested = (field.annotation, *get_args(field.annotation))
            schema = next((kind for kind in nested if isinstance(kind, type(Schema))), schema)
    return list(schema.model_fields)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise MissingError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and write paths "
            "with forward slashes."
        ) from None
