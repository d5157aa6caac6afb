import pytest

from enclavegw.site.reader import read_site
from harness.testbed import KEY, site_text


class SiteFolder:
    def __init__(self, path):
        self.path = path
        self.file = path / "site.toml"
        self.write("key", f"{KEY}\n")

    def write(self, name, content):
        (self.path / name).touch(0o600)
        (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, text=None, **keys):
        self.write("site.toml", site_text({"t": keys}) if text is None else text)
        return read_site(self.file)

    def tunnel(self, **keys):
        return self.read(**keys).tunnels[0]


@pytest.fixture
def folder(tmp_path):
    return SiteFolder(tmp_path)
