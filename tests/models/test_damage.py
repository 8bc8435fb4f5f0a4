import json
import subprocess
import sys

import pytest

import fvlc_core as fvlc
from fvlc_core.encoders import pretrained
from fvlc_core.encoders.devices import choose_device
from tests.conftest import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("kind", ["images", "archives", "tables", "models"])
def test_damage_ends_in_one_line_under_a_cap_on_memory_and_time(kind, fresh_home, tmp_path):
    command = [sys.executable, "-m", "tests.damage", kind, tmp_path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-2000:]
    said = json.loads(ended.stdout)
    assert sum(said.values()) > 200
    for message in said:
        assert message.isprintable() and message.endswith(".") and len(message) < 700, message


@pytest.mark.parametrize("name", ["w.safetensors", "w.bin"])
def test_damaged_pretrained_weights_are_named_by_their_real_file(name, tmp_path, monkeypatch):
    (tmp_path / "blob").write_bytes(b"PK\3\4" + bytes(100))
    (tmp_path / name).symlink_to(tmp_path / "blob")
    monkeypatch.setattr(pretrained, "_fetch", lambda *_: str(tmp_path / name))
    for encoder in ("RN50:openai", "timm:resnet18.a1_in1k"):
        with pytest.raises(fvlc.FvlcError, match="blob is damaged"):
            pretrained.new_encoder(encoder, choose_device("cpu"))
