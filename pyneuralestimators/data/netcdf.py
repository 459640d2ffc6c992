"""The values that netCDF and the CF conventions mark as gaps, of which xarray masks only some."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

DEFAULT_FILL = 9.969209968386869e36
"""What netCDF puts in the cells of a floating-point variable that were never written."""
INTEGER_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
"""The same for integers. Bytes have none that a reader may assume."""

PACKING = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}
VALIDITY = {"valid_range", "valid_min", "valid_max", "flag_values"}


def without_default_fill(values: NDArray) -> NDArray:
    """``values`` with NaN for ``DEFAULT_FILL``. They are copied only if they hold it."""
    if values.dtype.kind != "f" or values.itemsize < 4:
        return values
    unwritten = values == DEFAULT_FILL
    return np.where(unwritten, np.nan, values) if np.count_nonzero(unwritten) else values


def decoded(Z: Any) -> Any:
    """An xarray with its scale applied, and with NaN for its fill values, its flags and what it calls invalid."""
    if PACKING & Z.attrs.keys():
        import xarray as xr

        Z = xr.decode_cf(Z.to_dataset(name="Z"), decode_times=False, decode_timedelta=False)["Z"].rename(Z.name)
    fill = None if "_FillValue" in Z.encoding else INTEGER_FILLS.get(np.dtype(Z.encoding.get("dtype")).str[1:])
    if Z.dtype.kind not in "iuf" or (fill is None and not VALIDITY & Z.attrs.keys()):
        return Z

    mask = _Validity.of(Z, fill)
    dtype = np.result_type(Z.dtype, np.float32)
    result = Z.copy(data=Z.data.map_blocks(mask, dtype=dtype) if Z.chunks else mask(Z.values))
    result.attrs = {name: value for name, value in Z.attrs.items() if name not in {*VALIDITY, "flag_meanings"}}
    if fill is not None:
        result.encoding = Z.encoding | {"_FillValue": fill}
    return result


@dataclass(frozen=True)
class _Validity:
    """What a variable's attributes say, in the units of its values."""

    low: float
    high: float
    flags: NDArray[np.float64]
    step: float
    """The resolution of packed values, or zero."""
    from_file: bool
    """xarray keeps attributes through arithmetic, but not the encoding. Without that they may be out of date."""
    integers: bool
    """Whether the attributes have a type that values are packed in."""

    @classmethod
    def of(cls, Z: Any, fill: int | None) -> _Validity:
        encoding, stored = Z.encoding, np.dtype(Z.encoding.get("dtype"))
        scale, offset = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))

        def unpacked(value: Any) -> NDArray[np.float64]:
            value = np.ravel(value.replace(",", " ").split() if isinstance(value, str) else value)
            if value.dtype.kind == "f" and stored.kind != "f":  # Only a value of the packed type is packed.
                return value.astype(np.float64)
            if value.dtype.kind == "i" and encoding.get("_Unsigned") == "true":
                value = value.astype(f"u{stored.itemsize}")
            return value.astype(np.float64) * scale + offset

        ends = [unpacked(Z.attrs[name]) if name in Z.attrs else None for name in ("valid_min", "valid_max")]
        if "valid_range" in Z.attrs:
            ends = list(np.sort(unpacked(Z.attrs["valid_range"]))[:, None])
        elif scale < 0:
            ends.reverse()
        low, high = (side * np.inf if end is None else end[0] for side, end in zip((-1, 1), ends, strict=False))

        flags: Any = [] if "flag_masks" in Z.attrs else unpacked(Z.attrs.get("flag_values", []))
        types = [np.asarray(Z.attrs[name]).dtype for name in VALIDITY & Z.attrs.keys()]
        return cls(
            low,
            high,
            flags=np.append(flags, [] if fill is None else unpacked(fill)),
            step=0 if stored.kind == "f" else abs(scale),
            from_file="dtype" in encoding,
            integers=all(kind.kind in "iu" and kind.itemsize < 8 for kind in types),
        )

    def __call__(self, values: NDArray) -> NDArray:
        def slack(value: float) -> float:
            return max(self.step / 4, 2e-7 * abs(value))

        values = values.astype(np.result_type(values.dtype, np.float32))
        if not self.from_file and self.integers and (values % 1 > 0).any():
            self._check_flags(values)
            return values

        flagged = np.zeros(values.shape, bool)
        for flag in self.flags:
            flagged |= np.abs(values - flag) <= slack(flag)
        values[flagged] = np.nan
        invalid = (values < self.low - slack(self.low)) | (values > self.high + slack(self.high))
        if not self.from_file:
            self._check_range(values, invalid)
        values[invalid] = np.nan
        return values

    def _check_flags(self, values: NDArray) -> None:
        """The values were unpacked, and the scale has been lost. A flag still shows by its digits."""
        for end in (np.nanmin(values), np.nanmax(values)):
            shifted = end * 10.0 ** np.arange(7)[:, None]
            if (np.abs(self.flags) > 20).any() and np.isclose(shifted, self.flags[np.abs(self.flags) > 20]).any():
                raise ValueError(
                    f"the data hold {end:g}, which seems to be one of their flag_values {self.flags.tolist()} "
                    "on another scale. Mask them with .where, or pass the variable as it was read from its file"
                )

    def _check_range(self, values: NDArray, invalid: NDArray[np.bool_]) -> None:
        """Fill values are few, or lie well apart from the data. A range that cuts through them is of other units."""
        outside, inside = np.unique(values[invalid]), values[~invalid & ~np.isnan(values)]
        if len(outside) < 10:
            return
        distance = np.maximum(self.low - outside, outside - self.high).min()
        if not inside.size or distance < inside.std():
            raise ValueError(
                f"{invalid.sum()} values, from {outside[0]:.4g} to {outside[-1]:.4g}, lie outside the valid range of "
                f"{self.low:g} to {self.high:g} in the data's attributes. If their units were changed, call "
                ".drop_attrs(); if those values are gaps, mask them with .where"
            )
