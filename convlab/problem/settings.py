"""How a case is run, and what each number format promises."""

import re
from dataclasses import dataclass, fields
from typing import Any

from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import choice, whole


@dataclass(frozen=True)
class Format:
    """A `dtype` setting: the tensors' type, and the precision of its arithmetic."""

    storage: str
    bytes: int
    bits: int
    """The bits of the significand, the hidden one included."""
    largest: float
    tiniest: float
    """The step between subnormal numbers."""
    integers: range = range(0)
    """The values of an integer type."""

    @property
    def roundoff(self) -> float:
        return 0.0 if self.integers else 2.0**-self.bits

    @property
    def is_half(self) -> bool:
        return self.bytes == 2


_FLOAT32 = Format("float32", 4, 24, (2 - 2**-23) * 2.0**127, 2.0**-149)
DTYPES = {
    "float64": Format("float64", 8, 53, (2 - 2**-52) * 2.0**1023, 2.0**-1074),
    "float32": _FLOAT32,
    "tf32": _FLOAT32,
    "float16": Format("float16", 2, 11, 65504.0, 2.0**-24),
    "bfloat16": Format("bfloat16", 2, 8, (2 - 2**-7) * 2.0**127, 2.0**-133),
}
INTEGER_TYPES = {
    "int8": Format("int8", 1, 7, 127, 1, range(-128, 128)),
    "uint8": Format("uint8", 1, 8, 255, 1, range(256)),
    "int32": Format("int32", 4, 31, 2**31 - 1, 1, range(-(2**31), 2**31)),
}
QUANTIZED_DTYPES = ("int8", "uint8")
_FORMATS = DTYPES | INTEGER_TYPES
_NUMBER_TYPE = re.compile(
    r"(float_with_|q)?u?int(2|4|8|16|32|64)(x4)?|b?float[468](_e[0-9]m[0-9][a-z]*)?|complex(32|64|128)|bool"
)
"""The names of other types that another tool's rows may have."""
SETTING_CHOICES = {
    "dtype": (*DTYPES, *QUANTIZED_DTYPES),
    "layout": ("channels_first", "channels_last"),
    "direction": ("forward", "backward_data", "backward_weight", "backward_bias"),
    "fill": ("uniform", "normal", "positive", "ones", "integers", "special", "extremes"),
    "accumulate": ("auto", "float64", "float32", "float16", "bfloat16"),
    "out_dtype": ("auto", "float64", "float32", "float16", "bfloat16", *INTEGER_TYPES),
    "weight_layout": ("auto", "oihw", "ohwi", "hwio"),
    "buffers": ("dense", "strided", "misaligned"),
    "weight_dtype": QUANTIZED_DTYPES,
    "weight_scales": ("per_channel", "per_tensor"),
    "requantize": ("any", "float", "single", "double"),
    "onnx_form": ("operator", "qdq"),
}
ZERO_POINTS = ("zero_point", "out_zero_point", "weight_zero_point")
SETTING_RANGES = {**dict.fromkeys(ZERO_POINTS, range(-128, 256)), "weight_bits": range(2, 9)}
INTEGER_SETTINGS = (
    *ZERO_POINTS,
    *("weight_dtype", "weight_scales", "weight_bits", "requantize", "onnx_form"),
)
"""The settings that only a row with an integer dtype uses."""
OPTIONAL_SETTINGS = ("accumulate", "out_dtype", "weight_layout", "buffers", *INTEGER_SETTINGS)
"""The settings that a file of rows holds only if they are set."""
DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class Settings:
    backend: str = "torch"
    device: str = "auto"
    dtype: str = "float32"
    layout: str = "channels_first"
    direction: str = "forward"
    fill: str = "uniform"
    seed: int = 0
    accumulate: str = "auto"
    out_dtype: str = "auto"
    weight_layout: str = "auto"
    buffers: str = "dense"
    zero_point: int | str = "auto"
    out_zero_point: int | str = "auto"
    weight_zero_point: int | str = "auto"
    weight_dtype: str = "int8"
    weight_scales: str = "per_channel"
    weight_bits: int = 8
    requantize: str = "any"
    onnx_form: str = "operator"

    @property
    def is_quantized(self) -> bool:
        return self.dtype in QUANTIZED_DTYPES

    @property
    def has_raw_sums(self) -> bool:
        """Whether the result is the integer sums themselves, which are not requantized."""
        return self.out_dtype == "int32"

    @property
    def format(self) -> Format:
        """The dtype's format. For a type that convlab lacks it has only the size, for estimates."""
        if self.dtype in SETTING_CHOICES["dtype"]:
            return _FORMATS[self.dtype]
        width = re.search(r"[0-9]+", self.dtype)
        return Format(self.dtype, max(int(width[0]) // 8, 1) if width else 1, 0, 0.0, 0.0)

    @property
    def result_format(self) -> Format:
        return self.format if self.out_dtype == "auto" else _FORMATS[self.out_dtype]

    def operand_format(self, name: str) -> Format:
        if not self.is_quantized or name not in ("weight", "bias"):
            return self.format
        return INTEGER_TYPES[self.weight_dtype if name == "weight" else "int32"]

    @property
    def weight_values(self) -> range:
        """The integers that a weight of `weight_bits` can hold."""
        start = -(2 ** (self.weight_bits - 1)) if self.weight_dtype == "int8" else 0
        return range(start, start + 2**self.weight_bits)

    @property
    def accumulator(self) -> Format:
        """The format that the kernel promises to sum in, or in a more precise one."""
        if self.accumulate != "auto":
            return DTYPES[self.accumulate]
        if self.is_quantized:
            return INTEGER_TYPES["int32"]
        return DTYPES["float64" if self.dtype == "float64" else "float32"]

    @property
    def has_float16_range(self) -> bool:
        """Whether the inputs, the sums or the result are held in float16, whose range is small."""
        return "float16" in (self.dtype, self.accumulate, self.out_dtype)

    @property
    def weight_order(self) -> str:
        """The weight's layout, where `auto` stands for that of the other tensors."""
        if self.weight_layout != "auto":
            return self.weight_layout
        return "ohwi" if self.layout == "channels_last" else "oihw"


SETTINGS = tuple(field.name for field in fields(Settings))


def names_code(backend: str) -> bool:
    return ":" in backend


def is_lacking_dtype(name: str) -> bool:
    """Says whether this names a number type that convlab cannot compute in."""
    return name not in SETTING_CHOICES["dtype"] and _NUMBER_TYPE.fullmatch(name) is not None


def row_setting(name: str, value: Any) -> Any:
    """Returns a row's setting in stored form. Unlike a flag, a row may have a type that convlab lacks."""
    if name == "dtype" and is_lacking_dtype(word := str(value).strip().lower()):
        return word
    return checked_setting(name, value)


def checked_setting(name: str, value: Any) -> Any:
    """Returns a setting's value in stored form. Whether a backend exists is for `backends` to say."""
    if name in SETTING_CHOICES:
        # torch.float16, numpy.float16 and the like stand for their names.
        is_type = name in ("dtype", "accumulate", "out_dtype", "weight_dtype")
        word = str(getattr(value, "__name__", value)).removeprefix("torch.") if is_type else value
        return choice(name, word, SETTING_CHOICES[name])
    word = str(value).strip()
    if name in ZERO_POINTS and word.lower() == "auto":
        return "auto"
    if name == "seed" or name in SETTING_RANGES:
        digits = isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", word)
        allowed = SETTING_RANGES.get(name, range(-(2**63), 2**64))
        return whole(name, int(word) if digits else value, allowed[0], allowed[-1])
    if name == "backend":
        return word if names_code(word) else word.lower()
    if name != "device":
        raise ConvlabError(f"there is no setting {shown(name)}.{hint(name, SETTINGS)}")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?", word.lower()):
        raise ConvlabError(f"device must be auto, cpu, cuda, cuda:N or mps, not {shown(value)}")
    return word.lower()
