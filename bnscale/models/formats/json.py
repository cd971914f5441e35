"""bnscale's JSON format, which stores any network, and pgmpy's format for linear-Gaussian networks."""

import base64
import json
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from bnscale.exceptions import InputError
from bnscale.models.additive import Additive, Logistic, Term
from bnscale.models.network import Discrete, Gaussian, Network
from bnscale.models.units import UnitTransform

FORMAT_VERSION = 2  # each version only adds to the earlier ones

_NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _StrictSchema(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _DiscreteSchema(_StrictSchema):
    name: str
    kind: Literal["discrete"]
    states: list[str | int | float | bool]
    cuts: list[float] | None = None
    parents: list[str] = []
    table: Any
    counts: Any = None
    observed: _NonNegative | None = None
    draws: Any = None


class _GaussianSchema(_StrictSchema):
    name: str
    kind: Literal["continuous"]
    factors: list[str] = []
    intercept: Any
    weights: dict[str, Any] = {}
    variance: Any
    moments: Any = None
    origin: float = 0.0
    observed: _NonNegative | None = None
    draws: Any = None


class _TermSchema(_StrictSchema):
    parent: str
    weights: Any
    center: float = 0.0
    scale: float = 1.0
    knots: list[float] | None = None
    values: list[float] | None = None
    modifier: "_TermSchema | None" = None


class _LogisticSchema(_StrictSchema):
    name: str
    kind: Literal["logistic"]
    states: list[str | int | float | bool]
    cuts: list[float] | None = None
    scores: list[float] | None = None
    intercept: Any
    terms: list[_TermSchema] = []
    information: Any = None
    observed: _NonNegative | None = None
    draws: Any = None


class _AdditiveSchema(_StrictSchema):
    name: str
    kind: Literal["additive"]
    intercept: float
    terms: list[_TermSchema] = []
    variance: float
    moments: Any = None
    origin: float = 0.0
    observed: _NonNegative | None = None
    draws: Any = None


class _TransformSchema(_StrictSchema):
    offset: FiniteFloat | None = None
    knots: list[float] = []
    scores: list[float] = []
    is_nonnegative: bool = False


_NodeSchema = _DiscreteSchema | _GaussianSchema | _LogisticSchema | _AdditiveSchema


class _NetworkSchema(_StrictSchema):
    format_version: int
    ess: _NonNegative | None = None
    hidden: list[str] = []
    transforms: dict[str, _TransformSchema] = {}
    preprocessing: Base64Bytes | None = None
    nodes: list[Annotated[_NodeSchema, Field(discriminator="kind")]]


_NODE_TYPES: dict[str, Any] = {"discrete": Discrete, "continuous": Gaussian, "logistic": Logistic, "additive": Additive}
_SCHEMAS: dict[type, type[BaseModel]] = {
    Discrete: _DiscreteSchema,
    Gaussian: _GaussianSchema,
    Logistic: _LogisticSchema,
    Additive: _AdditiveSchema,
    Term: _TermSchema,
    UnitTransform: _TransformSchema,
}


class _PgmpyRegression(BaseModel):
    coefficients: dict[str, tuple[float]]
    variance: tuple[float]


class _PgmpySchema(BaseModel):
    cpds: dict[str, _PgmpyRegression]


def parse_json(text: str) -> Network:
    """Return the network that the JSON `text` describes."""
    try:
        content = json.loads(text)
        if not isinstance(content, dict):
            raise InputError("Expected an object with format_version and nodes, as docs/networks.md describes.")
        if "cpds" in content:
            return _from_pgmpy(_PgmpySchema.model_validate(content))
        if str(content.get("format_version", FORMAT_VERSION)) not in map(str, range(1, FORMAT_VERSION + 1)):
            raise InputError(
                f"format_version is {content['format_version']!r}, but this release reads "
                f"1 to {FORMAT_VERSION}. Upgrade bnscale."
            )
        schema = _NetworkSchema.model_validate(content)
    except json.JSONDecodeError as error:
        raise InputError(f"The file is not valid JSON: {error}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        raise InputError(f"{location}: {first['msg']}. docs/networks.md describes the format.") from error
    nodes = []
    for node in schema.nodes:
        fields = node.model_dump(exclude={"kind"})
        if "terms" in fields:
            fields["terms"] = list(map(_parse_term, fields["terms"]))
        nodes.append(_NODE_TYPES[node.kind](**fields))
    transforms = {name: UnitTransform(**transform.model_dump()) for name, transform in schema.transforms.items()}
    return Network(nodes, schema.ess, schema.hidden, transforms, schema.preprocessing)


def _parse_term(fields: dict[str, Any]) -> Term:
    modifier = fields.pop("modifier")
    return Term(**fields, modifier=modifier and _parse_term(modifier))


def format_json(network: Network) -> str:
    """Serialize `network` with one node per line."""
    optional = {"hidden": network.hidden, "transforms": network.transforms, "preprocessing": network.preprocessing}
    header = {"format_version": FORMAT_VERSION, "ess": network.ess} | {
        key: item for key, item in optional.items() if item
    }
    encode = json.JSONEncoder(ensure_ascii=False, default=_convert_value).encode
    return f'{encode(header)[:-1]}, "nodes": [\n  ' + ",\n  ".join(map(encode, network.nodes.values())) + "\n]}\n"


def _convert_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    kind = next((kind for kind, node_type in _NODE_TYPES.items() if isinstance(value, node_type)), None)
    fields = {key: kind if key == "kind" else getattr(value, key) for key in _SCHEMAS[type(value)].model_fields}
    return {key: field for key, field in fields.items() if field is not None}


def _from_pgmpy(schema: _PgmpySchema) -> Network:
    nodes = []
    for name, regression in schema.cpds.items():
        weights = {parent: weight for parent, (weight,) in regression.coefficients.items()}
        nodes.append(Gaussian(name, weights.pop("(Intercept)", 0.0), regression.variance[0], weights))
    return Network(nodes)
