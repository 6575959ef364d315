"""Makes the fields of named tuples ordinary attributes, which can be mangled."""

import ast

from moteclaw_host.bundle.linker.program import FieldName, Module


def expose_tuple_fields(module: Module) -> None:
    """Rewrite each `X = namedtuple("X", fields)`. Run this before names are resolved.

    The type's name appears only in its `repr`, and is dropped. The fields become a list, which
    unlike a string or a constant tuple does not stay in memory.
    """
    for statement in module.body:
        match statement:
            case ast.Assign(_, ast.Call(ast.Name("namedtuple"), [_, fields]) as call):
                names = ast.literal_eval(fields)
                names = names.split() if isinstance(names, str) else names
                call.args = [ast.Constant("tuple"), ast.List([*map(FieldName, names)])]
