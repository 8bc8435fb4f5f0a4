"""Choosing a device and working on it, with stand-ins for GPUs."""

from functools import partial
from unittest.mock import patch

import pytest
import timm
import torch
from torch.overrides import TorchFunctionMode

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.config import PLAIN_CLASSIFIER
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders import devices, pretrained
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.evaluation.tcav import Inside, as_classifier, logits_of
from fvlc_core.models.model import load_variants
from fvlc_core.stability import attacks
from tests import tiny
from tests.chromium import free_port
from tests.conftest import GALLERY

CAT = GALLERY / "cat.jpg"
BUILT_FOR = ["sm_75", "sm_86", "sm_90a", "compute_90"]
STAND_IN = torch.device("cpu", 0)  # It works as the CPU does, but is not equal to it.


@pytest.fixture
def machine(monkeypatch):
    def having(capabilities, mps=False, built_for=BUILT_FOR):
        def capability(device):
            return capabilities[device.index or 0]

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "GTX 1080")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return having


@pytest.mark.parametrize(
    ("capabilities", "mps", "chosen"),
    [
        ([(7, 5)], True, "cuda"),
        ([(8, 9)], False, "cuda"),
        ([(12, 0)], False, "cuda"),
        ([(6, 1)], False, "cpu"),
        ([(8, 0)], False, "cpu"),
        ([(6, 1), (8, 6)], False, "cuda:1"),
        ([], True, "mps"),
        ([], False, "cpu"),
    ],
)
def test_the_best_device_that_torch_can_use_is_chosen(machine, capabilities, mps, chosen):
    machine(capabilities, mps)
    assert str(choose_device()) == chosen
    with pytest.raises(fvlc.FvlcError, match="no device 'cuda:7'"):
        choose_device("cuda:7")


@pytest.mark.parametrize(("major", "minor"), [(6, 1), (12, 0)])
def test_naming_a_gpu_that_torch_cannot_use_gives_the_cause(machine, major, minor):
    machine([(major, minor)], built_for=["sm_75", "sm_90"])
    with pytest.raises(fvlc.FvlcError, match=f"GTX 1080 .* {major}.{minor}, .* sm_75, sm_90"):
        choose_device("cuda")


def test_the_environment_says_what_auto_means(machine, monkeypatch):
    machine([(9, 0)])
    monkeypatch.setenv("FVLC_DEVICE", "cpu")
    assert (choose_device().type, choose_device("cuda").type) == ("cpu", "cuda")


def test_serve_refuses_a_device_that_is_absent(capsys):
    assert main(["serve", "--port", str(free_port()), "--device", "cuda:7"]) == 2
    assert "no device 'cuda:7'" in capsys.readouterr().err


def attack(model):
    with patch.object(attacks, "Pgd", partial(attacks.Pgd, steps=1)):
        attacks.attack_pixels(model, [model.pixels(CAT)], 0.01, seed=0)


def heat_map(model):
    assert fvlc.ask(model, CAT, "new words").traced()[1].any()


def tcav(model):
    classifier, pictures = as_classifier(model), [fvlc.read_image(CAT)]
    inside = Inside(classifier, next(iter(classifier.layers)))
    inside.activations(pictures)
    inside.gradients(pictures, "leaf")


@pytest.mark.parametrize("work", [attack, heat_map, tcav])
def test_gradients_take_all_of_float32_and_leave_the_programs_settings(request, tiny_model, work):
    settings, seen = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), set()

    def precisions():
        return tuple(setting.fp32_precision for setting in settings)

    def noting(direction):
        return lambda tensor: seen.add((direction, *precisions())) or tensor

    model = fvlc.load(tiny_model, "base")
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    with torch.autograd.graph.saved_tensors_hooks(noting("forward"), noting("backward")):
        work(model)
    assert seen == {("forward", "ieee", "ieee"), ("backward", "ieee", "ieee")}
    assert precisions() == ("tf32", "tf32") and torch.backends.cudnn.allow_tf32
    with torch.backends.flags(fp32_precision="ieee"):
        assert precisions() == ("ieee", "tf32")  # The first still inherits.


def plain_classifier(_):
    logits_of(pretrained.load_classifier(PLAIN_CLASSIFIER), [fvlc.read_image(CAT)])


def plain_encoder(_):
    pretrained.new_encoder(PLAIN_CLASSIFIER, STAND_IN)


def explain(model):
    model.explain([tiny.photo("red", 1234)])


@pytest.mark.parametrize("work", [explain, attack, heat_map, tcav, plain_classifier, plain_encoder])
def test_tensors_move_to_and_from_the_device_only_in_a_turn(monkeypatch, tiny_model, encoded, work):
    """As the server works: only the encoder is on the device."""
    model, turns, in_turn = load_variants(tiny_model)["base"], [], set()

    class Counted(devices.Scheduler):
        def call(self, work):
            turns.append(work)
            try:
                return work()
            finally:
                turns.pop()

    class Moves(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            given = *args, *(kwargs or {}).values()
            named = [x for x in given if isinstance(x, torch.device)]
            result = func(*args, **(kwargs or {}))
            if any(id(x) in on_stand_in for x in given) or STAND_IN in named:
                if named or func in (torch.Tensor.cpu, torch.Tensor.to):
                    in_turn.add(bool(turns))
                if func is torch.Tensor.cpu:
                    return result.clone()
                if isinstance(result, torch.Tensor):
                    on_stand_in[id(result)] = result
            return result

    def small_resnet(name, **changes):
        layers = {"layers": [1] * 4, "channels": [8] * 4}
        return timm.create_model("resnet18", **layers, **changes).eval(), Preprocessing(32)

    on_stand_in = {id(t): t for t in (*model.encoder.parameters(), *model.encoder.buffers())}
    monkeypatch.setattr(devices, "scheduler", Counted())
    monkeypatch.setattr(Encoder, "device", STAND_IN)
    monkeypatch.setattr(pretrained, "choose_device", lambda _: STAND_IN)
    monkeypatch.setattr(pretrained, "_timm_network", small_resnet)
    with Moves():
        work(model)
    assert in_turn == {True}
