"""The version of PopART whose API this package has."""

import benday


def versionNumber() -> tuple[int, int, int]:
    return (3, 4, 0)


def packageHash() -> str:
    return f"benday.{benday.__version__}"


def versionString() -> str:
    return f"{'.'.join(map(str, versionNumber()))}+{packageHash()}"
