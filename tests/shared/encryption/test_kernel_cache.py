import importlib
import sys

import numba
import pytest

from veilmatch.shared.encryption import kernel

DAMAGE = {
    "emptied": lambda _: b"",
    "cut": lambda whole: whole[:-40],
    "zeroed": lambda whole: bytes(len(whole)),
    "a hole": lambda whole: whole[:200] + bytes(512) + whole[712:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_made_again(suffix, damage, tmp_path, monkeypatch):
    (tmp_path / "small_loop.py").write_text("def twice(number):\n    return 2 * number\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.delitem(sys.modules, "small_loop", raising=False)
    twice, compiled = importlib.import_module("small_loop").twice, kernel._compiled(numba.int64)
    compiled(twice)
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert compiled(twice)(21) == 42
    assert compiled(twice).stats.cache_hits.total() == 1
