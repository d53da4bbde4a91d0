import json

import pytest

from jobgate.kube.list_stream import ListStream

ITEMS = [{"a": [{"b": '}]"\\', "items": [{}]}]}, {}, {"text": "\u00e4[{" * 20, "number": 10**30}]
METADATA = {"resourceVersion": "7", "more": {"nested": [1]}}


def read(content, size):
    stream = ListStream((items := []).append)
    for start in range(0, len(content), size):
        stream.feed(content[start : start + size])
    return items, stream.version()


@pytest.mark.parametrize("size", [1, 2, 7, 10_000])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "listing",
    [
        {"items": ITEMS, "metadata": METADATA},
        {"metadata": METADATA, "items": ITEMS},
        {"items": [], "metadata": METADATA},
    ],
)
def test_a_chunk_may_end_anywhere(listing, indent, size):
    content = json.dumps(listing, indent=indent, ensure_ascii=False).encode() + b"\n"
    assert read(content, size) == (listing["items"], 7)


def test_a_listing_that_ends_early_has_no_version():
    content = json.dumps({"metadata": METADATA, "items": ITEMS}).encode()
    for end in range(len(content)):
        with pytest.raises(json.JSONDecodeError):
            read(content[:end], 5)


def test_an_object_that_is_too_deep_does_not_hide_the_others():
    deep = b'{"a":' + b"[" * 9000 + b"]" * 9000 + b"}"
    items, _ = read(b'{"items":[%b,{"b":1}],"metadata":{"resourceVersion":"7"}}' % deep, 4096)
    assert items[1:] == [{"b": 1}]
