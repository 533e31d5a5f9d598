"""Verifies the IR after each pass. Most ops outlive most passes, and verifying is slow."""


def _parts(op):
    """What a verifier may look at, short of other ops' insides."""
    blocks = [block for region in op.regions for block in region.blocks]
    values = [*op.operands, *op.results, *(x for block in blocks for x in block.args)]
    settings = [*op.properties, *op.properties.values(), *op.attributes, *op.attributes.values()]
    inner = [inner for block in blocks for inner in block.ops]
    place = [op.parent_op(), op.next_op is None]
    return [*values, *(x.type for x in values), *settings, *blocks, *inner, *place]


def verify_changes(module):
    """Verify each op that is new or changed since the last call, and those that read or hold it."""
    before = vars(module).get("verified", {})
    now = vars(module)["verified"] = {op: _parts(op) for op in module.walk()}
    # By identity, since comparing sizes would add guards to the program.
    changed = {op for op in now if [*map(id, now[op])] != [*map(id, before.get(op, ()))]}
    readers = {use.operation for op in changed for y in op.results for use in y.uses}
    suspects = changed | readers | {op.parent_op() for op in changed}
    for op in filter(suspects.__contains__, now):
        # Only a nested verification finds a block that has lost its terminator and all else.
        op.verify(any(block.is_empty for region in op.regions for block in region.blocks))
