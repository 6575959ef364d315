import io

from moteclaw.codec.spool import Spool, create_spool
from moteclaw.runtime import system

CHUNKS = [bytes([65 + index]) * 700 for index in range(4)]


def open_on_a_full_flash():
    raise OSError(28)


def write_on_a_full_heap(open_file):
    """Return the spool and the bytes that it accepted."""
    original = system.free_heap_bytes, system.open_temporary_file
    system.free_heap_bytes, system.open_temporary_file = 10_000, open_file
    try:
        spool = Spool()
        chunks = CHUNKS * system.MEMORY_SCALE
        return spool, b"".join([chunk for chunk in chunks if spool.write(chunk)])
    finally:
        system.free_heap_bytes, system.open_temporary_file = original


def test_full_heap_keeps_no_long_text_in_ram():
    file = io.BytesIO()
    spool, accepted = write_on_a_full_heap(lambda: file)
    assert accepted == b"".join(CHUNKS) * system.MEMORY_SCALE
    assert file.getvalue() == accepted
    assert spool.read(690, 20) == b"A" * 10 + b"B" * 10


def test_blob_that_lost_all_its_bytes_is_not_taken_for_an_empty_string():
    spool, _ = write_on_a_full_heap(open_on_a_full_flash)
    blob = spool.create_blob()
    assert not blob
    blob.append("lost")
    assert blob and "".join(blob.iter_text()) == " [cut: too long]"


def test_overflow_on_a_full_heap_and_a_full_flash_keeps_the_start():
    spool, accepted = write_on_a_full_heap(open_on_a_full_flash)
    assert 1400 <= len(accepted) < 2800 * system.MEMORY_SCALE
    assert spool.read(0, spool.size) == accepted


def test_requests_with_one_list_of_classes_share_the_code_of_their_spools():
    spool_classes = []
    first, second = [create_spool({"spool_classes": spool_classes}) for _ in range(2)]
    assert first is not second and type(first) is type(second)
