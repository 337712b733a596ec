"""Whether a value is a time. Only the value tells: a field's name may be in any language."""

import re
from datetime import UTC, datetime, timedelta
from uuid import UUID

from bson import ObjectId, Timestamp

_EPOCH, _UUID_EPOCH = datetime(1970, 1, 1), datetime(1582, 10, 15)
# Outside these years a date tells of something else, such as a birth, and a number is only a number.
_EARLIEST, _LATEST = datetime(2001, 1, 1), datetime(datetime.now(UTC).year + 5, 1, 1)
_SECONDS = [(end - _EPOCH).total_seconds() for end in (_EARLIEST, _LATEST)]
_PERIOD = re.compile(r"(?:19|20)\d\d[-/]?(?:0[1-9]|1[0-2])(?:[-/]?[0-3]\d(?:[T _-]?\d\d.*)?)?")
_ULID_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_ULID = re.compile(f"0[{_ULID_DIGITS}]{{25}}", re.IGNORECASE | re.ASCII)
_UUID = re.compile("[0-9a-f]{12}([167])[0-9a-f]{19}", re.IGNORECASE)


def moment(value: object) -> datetime | None:
    """The time, in UTC, in a date, an epoch number, ISO text, an ObjectId, a ULID or a UUID that has one."""
    try:
        time = _time_in(value)
    except (ValueError, OverflowError):
        return None
    return time if time and _EARLIEST <= time <= _LATEST else None


def is_identifier(value: object) -> bool:
    """Whether its time is that of whatever it names. If it repeats, that is another document."""
    return isinstance(value, ObjectId) or _in_identifier(value) is not None


def is_period(value: object) -> bool:
    """Whether a value that many documents share is a time, such as today's date, and so will move on."""
    return not is_identifier(value) and bool(moment(value) or _PERIOD.fullmatch(str(value)))


def _time_in(value: object) -> datetime | None:
    if isinstance(value, ObjectId | Timestamp):
        value = value.generation_time if isinstance(value, ObjectId) else value.as_datetime()
    elif isinstance(value, str) and value[4:5] == "-" == value[7:8]:
        value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return value.replace(tzinfo=None) - (value.utcoffset() or timedelta())
    if isinstance(value, int | float):
        seconds = (value / unit for unit in (1, 1e3, 1e6, 1e9) if _SECONDS[0] <= value / unit <= _SECONDS[1])
        return next((_EPOCH + timedelta(seconds=second) for second in seconds), None)
    return _in_identifier(value)


def _in_identifier(value: object) -> datetime | None:
    if not isinstance(value, str | bytes | UUID):
        return None
    text = value.hex() if isinstance(value, bytes) else str(value).replace("-", "")
    if _ULID.fullmatch(text):
        digits = enumerate(text[9::-1].upper())
        return _EPOCH + timedelta(
            milliseconds=sum(_ULID_DIGITS.index(digit) << 5 * at for at, digit in digits)
        )
    if not (found := _UUID.fullmatch(text)):
        return None
    if found[1] == "7":
        return _EPOCH + timedelta(milliseconds=int(text[:12], 16)) if text[0] == "0" else None
    # Version 1 puts the fastest digits first.
    ticks = text[13:16] + text[8:12] + text[:8] if found[1] == "1" else text[:12] + text[13:16]
    return _UUID_EPOCH + timedelta(microseconds=int(ticks, 16) // 10)
