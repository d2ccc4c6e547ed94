"""The flags of MIOpenDriver's convolution and pooling commands."""

import re
from contextlib import suppress
from functools import cache, lru_cache

from convlab.formats.imports import Import
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import choice, typed, whole

FLAG = r"(?:-[A-Za-z_!@#$^%]|--[A-Za-z][\w-]*)"
"""A pattern for any flag, known or not."""
_ANY_FLAG = re.compile(FLAG)
_QUOTING_OR_FLAG = re.compile(r"[\\\"'`]|-\D")


def _flag_names(table: str) -> dict[str, str]:
    """Maps both spellings of each flag to its long name, given `SHORT LONG` pairs."""
    words = table.split()
    pairs = list(zip(words[::2], words[1::2], strict=True))
    return {f"-{short}": name for short, name in pairs} | {f"--{name}": name for _, name in pairs}


# -u is the stride along the height for a convolution, and along the width for pooling.
_SHARED_FLAGS = (
    "n batchsize  c in_channels  H in_h  p pad_h  q pad_w  m mode  z pad_mode  F forw  t "
    "time  i iter  V verify  w wall  r pad_val  P print  P printconv "
)
CONV_FLAGS = _flag_names(
    _SHARED_FLAGS
    + """k out_channels  _ spatial_dim  g group_count  ! in_d  W in_w  @ fil_d  y fil_h  x fil_w
    # conv_stride_d  u conv_stride_h  v conv_stride_w  $ pad_d  ^ dilation_d  l dilation_h  j dilation_w
    % trans_output_pad_d  Y trans_output_pad_h  X trans_output_pad_w  b bias
    I in_layout  f fil_layout  O out_layout  Z tensor_vect  L vector_length
    U in_cast_type  R wei_cast_type  T out_cast_type  s search  S solution  G gpualloc  o dump_output
    C verification_cache  d in_data  e weights  a in_bias  D dout_data  M math_type"""
) | dict.fromkeys(("-N", "--tuning_policy"), "ignored")
POOL_FLAGS = _flag_names(
    _SHARED_FLAGS
    + """W input  D in_d  d spatial_dim  Z win_d  y win_h  x win_w  s pool_stride_d  v pool_stride_h
    u pool_stride_w  o pad_d  M index_position  I index_type  j in_data  k out_data  l dump_root"""
) | {f"--{name}": name for name in ("in_w", "dinput", "output", "doutput")}


@lru_cache(maxsize=4096)
def _number(name: str, text: str) -> int:
    return whole(f"--{name}", typed(text), 0)


@cache
def _axis_flags(prefix: str, rank: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{axis}" for axis in "dhw"[-rank:])


@lru_cache(maxsize=4096)
def _numbers(
    names: tuple[str, ...], texts: tuple[str | None, ...], default: int
) -> tuple[int, ...]:
    pairs = zip(names, texts, strict=True)
    return tuple(default if text is None else _number(name, text) for name, text in pairs)


class Flags(dict[str, str]):
    """The values of a command line's flags, by long name."""

    def number(self, name: str, default: int) -> int:
        text = self.get(name)
        return default if text is None else _number(name, text)

    def per_axis(self, prefix: str, rank: int, default: int) -> tuple[int, ...]:
        names = _axis_flags(prefix, rank)
        return _numbers(names, tuple(map(self.get, names)), default)

    def word(self, name: str, *choices: str) -> str:
        """Returns a flag's value, which must be one of `choices` and defaults to the first."""
        return choice(f"--{name}", self[name], choices) if name in self else choices[0]


def read_flags(command: str, words: list[str], result: Import) -> Flags:
    """Reads the words after a sub-command. An unknown flag is left out with a remark."""
    table = CONV_FLAGS if command.startswith("conv") else POOL_FLAGS
    # Nearly every line of a log is pairs of a known flag and a plain value.
    values = words[1::2]
    if len(words) % 2 == 0 and not _QUOTING_OR_FLAG.search("".join(values)):
        with suppress(KeyError):
            return Flags(zip(map(table.__getitem__, words[::2]), values, strict=True))
    flags, rest = Flags(), [word for word in map(_unquoted, reversed(words)) if word]
    while rest:
        if not _ANY_FLAG.fullmatch(flag := rest.pop()):
            raise ConvlabError(
                f"{shown(flag)} stands where a flag should. If the line was wrapped, join its parts"
            )
        value = rest.pop() if rest and not _ANY_FLAG.fullmatch(rest[-1]) else None
        if flag in ("-h", "--help"):
            raise ConvlabError(f"{flag} prints the driver's help, and runs nothing")
        if value is None and any(known.startswith(flag) for known in table):
            raise ConvlabError(f"{shown(flag)} has no value: the line may be cut short")
        if value is not None and flag in table:
            flags[table[flag]] = value
        else:
            result.remark(_unknown_flag_remark(command[:4], flag))
    return flags


@lru_cache(maxsize=256)
def _unknown_flag_remark(kind: str, flag: str) -> str:
    remark = f"{kind} has no flag {shown(flag)} that convlab knows, so it is left out."
    return remark + hint(flag, CONV_FLAGS if kind == "conv" else POOL_FLAGS)


def _unquoted(word: str) -> str:
    """Removes the quoting of a shell or of Markdown, which flags such as -# need."""
    return word.replace("\\", "").strip("\"'`")
