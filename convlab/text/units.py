"""Large numbers, sizes and times, as people read them."""


def count_text(count: float, unit: str = "") -> str:
    for prefix in ("", "k", "M", "G", "T", "P"):
        if count < 999.5 or prefix == "P":
            break
        count /= 1000
    return f"{count:.3g} {prefix}{unit}".strip()


def size_text(size: float) -> str:
    return count_text(size, "B")


def time_text(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"


def shape_text(shape: tuple[int, ...] | list[int]) -> str:
    return "×".join(map(str, shape))
