"""The file format of fitted preprocessing: a zip of manifest.json and .npy arrays. Loading it runs no code.

In the manifest, scalars and lists stand for themselves, and every JSON object has a "type": "array", "mapping", or a
tag of `RECORD_TYPES` beside the record's fields. Tags and field names are therefore part of the format: to change one,
increment `FORMAT_VERSION` and convert the earlier versions in `deserialize_fields`.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from bnscale.exceptions import InputError
from bnscale.preprocessing import adjustment, covariates, discretization, normalization, pipeline, transforms

Record = TypeVar("Record")

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
RECORD_TYPES: dict[str, type] = {
    "pipeline": pipeline.TransformPipeline,
    "covariate_encoder": covariates.CovariateEncoder,
    "count_recovery": normalization.CountRecovery,
    "size_factor_estimator": normalization.SizeFactorEstimator,
    "depth_scaler": normalization.DepthScaler,
    "binomial_thinning": normalization.BinomialThinning,
    "detection_depth": normalization.DetectionDepth,
    "depth_variance_scaler": normalization.DepthVarianceScaler,
    "dither": normalization.Dither,
    "select_leading_columns": transforms.SelectLeadingColumns,
    "mask_columns": transforms.MaskColumns,
    "center_columns": transforms.CenterColumns,
    "log": transforms.LogTransform,
    "normal_scores": transforms.NormalScores,
    "adjustment_design": adjustment.AdjustmentDesign,
    "adjustment": adjustment.Adjustment,
    "damping": adjustment.Damping,
    "discretizer": discretization.Discretizer,
}
_TAGS = {record_type: tag for tag, record_type in RECORD_TYPES.items()}


def serialize_fields(record: Any) -> bytes:
    """Return the fields of the dataclass `record` as a zip file without timestamps."""
    arrays: dict[str, bytes] = {}

    def encode_fields(value: Any) -> dict[str, Any]:
        fields = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
        return {name: encode_value(field) for name, field in fields.items()}

    def encode_value(value: Any) -> Any:
        if type(value) in _TAGS:
            return {"type": _TAGS[type(value)], **encode_fields(value)}
        if isinstance(value, np.ndarray):
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(value), allow_pickle=False)
            arrays[name := f"{len(arrays)}.npy"] = buffer.getvalue()
            return {"type": "array", "file": name}
        if isinstance(value, Mapping):
            return {"type": "mapping", "items": encode_value(list(value.items()))}
        return list(map(encode_value, value)) if isinstance(value, list | tuple) else value

    # Decimal levels are the only scalars that JSON lacks.
    manifest = json.dumps({"format_version": FORMAT_VERSION, "fields": encode_fields(record)}, default=float)
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in {MANIFEST_NAME: manifest.encode(), **arrays}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return output.getvalue()


def deserialize_fields(record_type: type[Record], data: bytes) -> Record:
    """Return the `record_type` whose fields `serialize_fields` wrote to `data`."""

    def decode_value(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(decode_value, value)) if isinstance(value, list) else value
        tag, fields = value.pop("type"), {name: decode_value(field) for name, field in value.items()}
        if tag == "array":
            return np.load(io.BytesIO(archive.read(fields["file"])), allow_pickle=False)
        return dict(fields["items"]) if tag == "mapping" else RECORD_TYPES[tag](**fields)

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        manifest = json.loads(archive.read(MANIFEST_NAME))
        if (version := manifest["format_version"]) == FORMAT_VERSION:
            return record_type(**{name: decode_value(field) for name, field in manifest["fields"].items()})
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The data is not a valid preprocessing file: {error!r}.") from error
    raise InputError(f"The preprocessing file has format_version {version}, not {FORMAT_VERSION}. Upgrade bnscale.")
