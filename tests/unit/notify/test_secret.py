import pytest

from jobgate.notify.secret import UnusableSecret, read_urls, trust_authority


@pytest.mark.parametrize(
    ("content", "urls"),
    [
        (b"a://x", {1: "a://x"}),
        (b"a://x\n", {1: "a://x"}),
        (b"\xef\xbb\xbfa://x\r\n\r\n  b://y \r\n", {1: "a://x", 3: "b://y"}),
        ("a://x\r\n".encode("utf-16"), {1: "a://x"}),
        (b"# the team\n'a://x/#room'\n\"b://y\"", {2: "a://x/#room", 3: "b://y"}),
        (b"a://x\na://x", {1: "a://x"}),
    ],
)
def test_urls_are_read_as_people_save_them(tmp_path, content, urls):
    (tmp_path / "url").write_bytes(content)
    assert read_urls(tmp_path) == urls


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({}, "does not exist"),
        ({"..data": b""}, "does not exist"),
        ({"URL": b"a://x", "..data": b""}, "has no key url. Its keys are: URL$"),
        ({"url": b" \n# later\n"}, "has no URL"),
        ({"url": b"\x86\xdb\xff"}, "is not text"),
        ({"url": "\n".join(f"a://{n}" for n in range(51)).encode()}, "more than 50 URLs"),
        ({"url": b"a://x", "ca.crt": b"junk"}, "not a certificate"),
    ],
)
def test_a_bad_secret_is_explained(tmp_path, files, error):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UnusableSecret, match=error):
        read_urls(tmp_path)
        trust_authority(tmp_path, tmp_path)
