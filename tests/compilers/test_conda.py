"""A compiler that conda has installed in two folders is one compiler. Any other change makes it another."""

import pytest

from cacheclient.compile.compilers import conda


@pytest.mark.parametrize("offset", [5, (256 << 10) - 3, (256 << 10) - 100])  # Files are read in 256 KiB.
def test_only_the_folder_is_left_out(tmp_path, offset):
    def digest(folder, library="lib", code=b"code"):
        string = f"{folder}/{library}:{folder}/bin".encode().ljust(600, b"\0")
        (tmp_path / "cc1").write_bytes(b"x" * offset + b"\0" + string + code)
        return conda.digest(str(tmp_path / "cc1"), folder)

    assert digest("/b/1/build_env") == digest("/builds/a_longer_name/build_env")
    assert len({digest("/b/env"), digest("/b/env", library="lib64"), digest("/b/env", code=b"other")}) == 3
