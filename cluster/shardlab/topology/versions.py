"""Which upgrades MongoDB allows in one step."""

# The series that shardlab is tested with, oldest first.
SERIES = ("7.0", "8.0", "8.3")
# A major version has minor releases up to this one.
_LAST_MINOR = 3


def upgrade_problem(old: str, new: str) -> str | None:
    (major, minor), target = _numbers(old), _numbers(new)
    if target < (major, minor):
        return (
            f"MongoDB {new} is older than this cluster's {old}, and shardlab does not downgrade. "
            "To go back, restore a snapshot from before the upgrade."
        )
    allowed = {(major, minor), (major, minor + 1)}
    if minor == 0:
        allowed |= {(major, later) for later in range(_LAST_MINOR + 1)}
    if minor in (0, _LAST_MINOR):
        allowed.add((major + 1, 0))
    if target in allowed:
        return None
    step = f"{major + 1}.0" if minor in (0, _LAST_MINOR) else f"{major}.{minor + 1}"
    return f"MongoDB cannot go from {old} to {new} in one step. Upgrade to {step} first."


def next_series(version: str) -> str | None:
    return next((series for series in SERIES if _numbers(series) > _numbers(version)), None)


def _numbers(version: str) -> tuple[int, int]:
    major, minor, *_ = version.split(".")
    return int(major), int(minor)
