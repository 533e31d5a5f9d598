"""The table of pass contracts in docs/architecture.md."""

from collections.abc import Iterable

from benday.passes.contracts import _ELEMENTWISE, _GRAPH_OPS, FUSED, Pass


def markdown_table(passes: Iterable[type[Pass]]) -> str:
    """The contracts, as the architecture page shows them."""
    rows = ["| Pass | Accepts | Leaves | Removes | Adds |", "|---|---|---|---|---|"]
    for kind in passes:
        before, after = kind.accepts, kind.leaves
        changes = f"{_listed(before.ops - after.ops)} | {_listed(after.ops - before.ops)}"
        rows.append(f"| `{kind.name}` | {before.name} | {after.name} | {changes} |")
    return "\n".join(rows)


def _listed(ops: frozenset[str]) -> str:
    groups = {"the elementwise ops": _ELEMENTWISE, "all graph ops": FUSED.ops & _GRAPH_OPS}
    words: list[str] = []
    for title, group in groups.items():
        if ops >= group:
            ops, words = ops - group, [*words, title]
    return ", ".join([*words, *(f"`{name}`" for name in sorted(ops))])
