"""Durations and sizes of memory, as people write them."""

import math
import re

_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Seconds from "90", "90s", "5m", "1h30m" or "1:30:00"."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        return 3600.0 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3])
    part = rf"({_NUMBER})\s*(sec|min|[smhd])\s*"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("write a duration such as 90s, 5m or 1h30m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def duration(seconds: float) -> str:
    """Such as "42s", "4m05s" or "2h03m"."""
    minutes, rest = divmod(math.ceil(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def parse_size(text: str) -> int:
    """Bytes from "500MB", "2 GB", "2G" or "1.5GiB"."""
    found = re.fullmatch(rf"({_NUMBER})\s*([kmgt])(i?)b?", text.strip().lower())
    if not found:
        raise ValueError("write a size such as 500MB or 2GB")
    return round(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))


def size(count: float) -> str:
    """Bytes as "12.3 MB" or "2 GB"."""
    return f"{count / 1e9:.3g} GB" if count >= 999.5e6 else f"{count / 1e6:.3g} MB"
