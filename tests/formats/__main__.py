"""`python -m formats REVISION` records that git revision's samples in samples/REVISION.

Recorders import the product by module name, so each revision is recorded by its own recorders.
"""

import sys
import tempfile
from pathlib import Path

from formats.support import SAMPLES, record_revision

if len(sys.argv) != 2:
    sys.exit("Usage: python -m formats REVISION")
output_directory = SAMPLES / sys.argv[1]
if output_directory.exists():
    sys.exit(f"{output_directory} exists. Committed samples are never overwritten.")
with tempfile.TemporaryDirectory() as source_directory:
    record_revision(sys.argv[1], Path(source_directory), output_directory)
