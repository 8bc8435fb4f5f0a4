"""The model as a torch module: its forward pass, its copies, further training and saving."""

import pickle
from copy import deepcopy
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fvlc_core as fvlc
from fvlc_core.encoders.encoder import checksum
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.model import RETRAINED, load_variants
from fvlc_core.training.methods import BUILT_IN
from tests import tiny

PHOTOS = [tiny.photo(colour, 99) for colour in tiny.CLASSES.values()]
EVERY_KIND = [("label-free", "fvlc"), ("label-free", "fvlc-plus"), *((m, "base") for m in BUILT_IN)]


def batch(model):
    return torch.stack([model.preprocess(photo) for photo in PHOTOS])


def explained(model):
    return np.array([result.logits for result in model.explain(PHOTOS)])


def train_further(model):
    """Toward wrong answers, so that there is something to learn."""
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.05)
    for _ in range(2):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(batch(model)), torch.tensor([1, 2, 0])).backward()
        optimiser.step()
    return model


@pytest.fixture
def adapted(tiny_model):
    model = fvlc.load(tiny_model)
    model.add_adapter(rank=2)
    return train_further(model)


@pytest.mark.parametrize(("method", "variant"), EVERY_KIND)
def test_the_forward_pass_gives_what_explain_does_with_gradients(trained_by, method, variant):
    model = fvlc.load(trained_by(method), variant)
    logits = model(pixels := batch(model).requires_grad_())
    assert logits.detach().numpy() == pytest.approx(explained(model), abs=1e-4)
    assert [model.classes[index] for index in logits.argmax(dim=1)] == list(tiny.CLASSES)
    [gradient] = torch.autograd.grad(logits[0, 1] - logits[0, 0], pixels)
    assert gradient[0].any() and gradient.isfinite().all() and not gradient[1:].any()


def test_a_preprocessed_photo_is_explained_as_the_photo_is(tiny_model):
    model = fvlc.load(tiny_model)
    assert np.array_equal([r.logits for r in model.explain(batch(model))], explained(model))


def through_torch_save(model):
    torch.save(model, file := BytesIO())
    return torch.load(BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copied", [lambda model: pickle.loads(pickle.dumps(model)), deepcopy, through_torch_save]
)
@pytest.mark.parametrize("kind", ["plain", "adapted", "cem", "shared"])
def test_a_used_model_is_copied_whole(tiny_model, trained_by, adapted, kind, copied):
    model = {
        "plain": fvlc.load(tiny_model),
        "adapted": adapted,
        "cem": fvlc.load(trained_by("cem")),
        "shared": load_variants(tiny_model)["fvlc-plus"],
    }[kind]
    before = explained(model)
    assert fvlc.ask(model, PHOTOS[0], model.concepts[0]).heat.any()
    copy = copied(model)
    assert np.array_equal(explained(copy), before)
    assert torch.equal(copy(batch(copy)), model(batch(model)))
    assert copy.encoder.is_as_loaded == (kind != "adapted")
    for parameter in copy.parameters():
        parameter.data.mul_(2)
    assert copy(batch(copy)).detach().numpy() == pytest.approx(explained(copy), rel=1e-4, abs=1e-3)
    assert np.array_equal(explained(model), before) and not np.allclose(explained(copy), before)


def test_a_state_dict_carries_training_to_another_model(tiny_model, adapted):
    other = fvlc.load(tiny_model)
    other.add_adapter(rank=2)
    explained(other)
    other.load_state_dict(adapted.state_dict())
    assert np.array_equal(explained(other), explained(adapted))


def test_a_model_that_is_loaded_without_gradients_works_with_them(tiny_model):
    with torch.inference_mode():
        model = fvlc.load(tiny_model)
        before = explained(model)
    assert not np.allclose(explained(train_further(model)), before)


def test_loading_leaves_the_users_random_numbers_alone(tiny_model):
    before = torch.get_rng_state()
    fvlc.load(tiny_model).add_adapter()
    assert torch.equal(torch.get_rng_state(), before)


def test_an_adapter_starts_at_zero_and_only_it_and_the_head_learn(tiny_model):
    model = fvlc.load(tiny_model)
    before, adapter = explained(model), model.add_adapter(rank=2)
    assert explained(model) == pytest.approx(before, abs=1e-5)
    parts = [model.head, adapter, model.concept_layer, model.encoder.tower]
    then = list(map(checksum, parts))
    train_further(model)
    assert [checksum(part) in then for part in parts] == [False, False, True, True]
    assert model(batch(model)).detach().numpy() == pytest.approx(explained(model), abs=1e-4)


def test_adapters_share_the_network(tiny_model):
    base, fvlc_, plus = load_variants(tiny_model).values()
    before = explained(base)
    for rank, model in enumerate([fvlc_, plus], 1):
        model.add_adapter(rank)
        train_further(model)
    assert base.encoder.tower is plus.encoder.tower is load_encoder("tiny").tower
    assert len({model.encoder.fingerprint for model in (base, fvlc_, plus)}) == 3
    assert base.encoder.adapter is load_encoder("tiny").adapter is None
    assert base(batch(base)).detach().numpy() == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize("method", ["label-free", "cem", "pcbm-h"])
def test_an_earlier_explanation_outlasts_training(trained_by, method):
    model = fvlc.load(trained_by(method))
    [result], before = model.explain(PHOTOS[:1]), explained(model)[0]
    train_further(model.requires_grad_())
    assert result.logits == pytest.approx(before, abs=1e-5)  # Which it works out only now.
    assert not np.allclose(explained(model)[0], before)
    assert np.array_equal(explained(fvlc.load(trained_by(method)))[0], before)


@pytest.mark.parametrize("method", ["label-free", "cem", "pcbm-h"])
def test_saving_keeps_what_was_trained_and_drops_the_old_figures(
    trained_by, method, tmp_path, fresh_home
):
    model = fvlc.load(trained_by(method))
    model.add_adapter(rank=2)
    name = train_further(model).save(tmp_path / "further")
    sent = import_model(BytesIO(export_model(name)), "sent.fvlc")
    for again in (fvlc.load(name), load_variants(name)["base"], fvlc.load(sent)):
        assert explained(again) == pytest.approx(explained(model), abs=1e-3)
        assert (again.card.results, again.card.edits) == ((), (RETRAINED,))
        assert again.card.variants == ("base",) and again.encoder.adapter.rank == 2
    assert model.card.results


def test_a_model_that_was_trained_further_is_measured_as_it_is_now(adapted, tmp_path, fresh_home):
    data = tiny.write_photos(tmp_path / "new", count=3, seed=1)
    adapted.head.bias.data += torch.tensor([1e3, 0, 0])
    for model in (adapted, adapted.save(tmp_path / "further")):
        accuracy = fvlc.evaluate(model, data, stability_photos=4)["accuracy"]
        assert accuracy.figures["base"]["accuracy"] == pytest.approx(1 / 3, abs=1e-3)


def test_saving_an_unchanged_model_keeps_all_of_it(tiny_model, tmp_path, fresh_home):
    fvlc.load(tiny_model, "fvlc").double().save(tmp_path / "same")
    assert read_checkpoint(tmp_path / "same").card == read_checkpoint(tiny_model).card


def test_the_least_change_to_a_head_is_saved(tiny_model, tmp_path, fresh_home):
    model = fvlc.load(tiny_model)
    model.head.weight.data[1].neg_()
    assert np.array_equal(explained(fvlc.load(model.save(tmp_path / "m"))), explained(model))


def test_a_head_of_other_classes_runs_but_replaces_no_model(tiny_model, tmp_path, fresh_home):
    model = fvlc.load(tiny_model)
    model.save(tmp_path / "m")
    model.head = nn.Linear(len(model.concepts), 5)
    assert model(batch(model)).shape == (3, 5)
    with pytest.raises(fvlc.FvlcError, match="not saved"):
        model.save(tmp_path / "m", overwrite=True)
    assert fvlc.load("m").head.out_features == 3


def test_a_plain_linear_layer_can_be_the_head(tiny_model, tmp_path, fresh_home):
    model = fvlc.load(tiny_model)
    model.head = head = nn.Linear(len(model.concepts), 3)
    before = head.weight.clone()
    saved = fvlc.load(train_further(model).save(tmp_path / "m"))
    assert torch.equal(saved.head.weight, head.weight) and not torch.equal(head.weight, before)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: train_further(model.requires_grad_()),
        lambda model: model.encoder.tower.network.__setitem__(1, nn.ReLU()),
        lambda model: setattr(model, "encoder", fvlc.make_encoder(tiny.network(1), tiny.SIDE)),
    ],
    ids=["weights", "a layer", "all of it"],
)
def test_a_changed_encoder_is_not_saved_under_its_old_name(tiny_model, tmp_path, change):
    change(model := fvlc.load(tiny_model))
    with pytest.raises(fvlc.FvlcError, match=r"torch\.save"):
        model.save(tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_a_users_own_module_is_an_encoder_and_must_be_brought_back(
    colours, colours_table, tmp_path, fresh_home
):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(tiny.SIDE), tiny.network(2))
    before, out = checksum(module), tmp_path / "m"
    model = fvlc.train(colours, out, "cbm-sequential", concept_labels=colours_table, encoder=module)
    assert [result.label for result in model.explain(PHOTOS)] == list(tiny.CLASSES)
    assert np.array_equal(explained(fvlc.load(out, encoder=module)), explained(model))
    assert module.training and checksum(module) == before
    assert all(parameter.requires_grad for parameter in module.parameters())
    with pytest.raises(fvlc.FvlcError, match="encoder=module"):
        fvlc.load(out)
    module[1] = tiny.network(3)
    with pytest.raises(fvlc.FvlcError, match="other weights"):
        fvlc.load(out, encoder=module)


def test_a_published_encoder_is_not_swapped_for_another():
    with pytest.raises(fvlc.FvlcError, match="other weights"):
        fvlc.load("cifar10", encoder=nn.Conv2d(3, 512, 224))


def test_an_adapted_encoder_teaches_a_new_model(adapted, colours, tmp_path, fresh_home):
    model = fvlc.train(colours, tmp_path / "m", "pcbm", tiny.CONCEPTS, encoder=adapted.encoder)
    again = fvlc.load(tmp_path / "m")
    assert again.encoder.fingerprint == adapted.encoder.fingerprint
    assert np.array_equal(explained(again), explained(model))


def test_activations_are_a_table_of_photos_by_concepts(tiny_model, colours):
    model, paths = fvlc.load(tiny_model), sorted(colours.glob("*/0.png"))
    table = model.activations(pd.DataFrame({"path": paths}, index=[7, 8, 9]))
    assert list(table.columns) == list(model.concepts) and list(table.index) == [7, 8, 9]
    assert np.array_equal(table, [result.activations for result in model.explain(paths)])
    assert table[["red", "green", "blue"]].idxmax().tolist() == [7, 8, 9]
    assert model.activations([]).shape == (0, len(model.concepts))
    with pytest.raises(fvlc.FvlcError, match="absent"):
        model.activations([*paths, colours / "absent.png"])


MISTAKES = {
    "load a number": lambda model: fvlc.load(7),
    "load a model": lambda model: fvlc.load(model),
    "a list of variants": lambda model: fvlc.load("cifar10", ["base"]),
    "a number for a device": lambda model: fvlc.load("cifar10", device=[0]),
    "load with a name for a module": lambda model: fvlc.load("cifar10", encoder="tiny"),
    "call with a photo": lambda model: model(PHOTOS[0]),
    "call with no batch": lambda model: model(batch(model)[0]),
    "call with an array": lambda model: model(batch(model).numpy()),
    "call with bytes": lambda model: model((255 * batch(model)).byte()),
    "preprocess a number": lambda model: model.preprocess(7),
    "explain nothing": lambda model: model.explain(None),
    "explain numbers": lambda model: model.explain([1, 2]),
    "activations of a number": lambda model: model.activations(7),
    "save to nothing": lambda model: model.save(None),
    "a rank of 0": lambda model: model.add_adapter(0),
    "a rank in words": lambda model: model.add_adapter("four"),
    "a list of targets": lambda model: model.add_adapter(2, ["weight"]),
    "targets that are no pattern": lambda model: model.add_adapter(2, "*.weight"),
    "targets that name nothing": lambda model: model.add_adapter(2, "attention"),
    "a second adapter": lambda model: [model.add_adapter(), model.add_adapter()],
    "a deep head": lambda m: [setattr(m, "head", nn.Sequential(m.head)), m.explain(PHOTOS)],
    "a head of other classes": lambda m: [setattr(m, "head", nn.Linear(6, 5)), m.explain(PHOTOS)],
    "train on a number": lambda model: fvlc.train(7, "unused", encoder="tiny"),
    "train to a number": lambda model: fvlc.train(demo=True, out=7),
    "train by a function": lambda model: fvlc.train(demo=True, out="unused", method=print),
    "train with a function": lambda model: fvlc.train(demo=True, out="unused", encoder=print),
    "train with a number of concepts": lambda m: fvlc.train(demo=True, out="unused", concepts=7),
    "train with labels in a list": lambda m: fvlc.train(
        None, "unused", "cem", demo=True, concept_labels=[1]
    ),
    "a function as an encoder": lambda model: fvlc.make_encoder(print),
    "an encoder of other inputs": lambda model: fvlc.make_encoder(nn.Linear(5, 2)),
    "an encoder of one number": lambda model: fvlc.make_encoder(nn.Flatten(0)),
    "an encoder's size as a pair": lambda model: fvlc.make_encoder(nn.Flatten(), (8, 8)),
    "a module as a factory": lambda model: fvlc.register_encoder("mine", nn.Flatten()),
    "an encoder's two means": lambda model: fvlc.make_encoder(nn.Flatten(), 8, (0.5, 0.5)),
    "an encoder's text as a function": lambda model: fvlc.make_encoder(nn.Flatten(), 8, text=len),
    "register no factory": lambda model: fvlc.register_encoder("mine", None),
    "register a method with no name": lambda model: fvlc.register_method(["mine"], print),
    "register no method": lambda model: fvlc.register_method("mine", None),
    "register no perturbation": lambda model: fvlc.register_perturbation("mine", None),
    "a perturbation of one argument": lambda m: fvlc.register_perturbation("mine", lambda x: x),
    "a list of kinds": lambda model: fvlc.Perturbation(["blur"]),
    "compare by name": lambda model: fvlc.compare(model, PHOTOS[0], "blur"),
    "ask for a number": lambda model: fvlc.ask(model, PHOTOS[0], 7),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_type_is_one_line(tiny_model, tmp_path, monkeypatch, mistake):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fvlc.FvlcError, match=r"^[^\n]+$"):
        MISTAKES[mistake](fvlc.load(tiny_model))
