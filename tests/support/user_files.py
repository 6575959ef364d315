"""Builds `--tools` directories."""

KIND_IMPORT = "from moteclaw.reflex.kind import Kind\n"


def write_tree(directory, files):
    """Write `files`, whose values are text or bytes, below `directory`, and return it."""
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory
