import pytest

from formats.support import REVISIONS, SAMPLES


@pytest.fixture(params=REVISIONS)
def samples(request):
    """The directory of one revision's samples."""
    return SAMPLES / request.param
