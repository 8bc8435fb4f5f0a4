import gzip
import json
import socket
import time
import traceback
from collections import Counter
from itertools import count
from threading import Event

import pytest

from fvlc_core import FvlcError
from fvlc_core.concepts import llm
from fvlc_core.concepts.conceptnet import related_concepts
from fvlc_core.concepts.llm import ask_for_concepts, concepts_in
from fvlc_core.concepts.vocabulary import Endpoint
from tests.language_server import completion, scripted_server

KEY = "sk-not-a-real-key"
PAGE = "<!DOCTYPE html>\n<html><body>Welcome</body></html>"
HTML = {"Content-Type": "text/html"}
AT_ONCE = {"Retry-After-Ms": "1"}


@pytest.fixture
def server():
    with scripted_server() as script:
        yield script


def ask(server, *classes, key=KEY):
    return ask_for_concepts(Endpoint(server.url, "tiny", key), classes or ["cat"])


def failure(url, classes=("cat",), key=KEY):
    with pytest.raises(FvlcError) as caught:
        ask_for_concepts(Endpoint(url, "tiny", key), classes)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_each_class_gets_the_answers_to_three_questions_asked_twice(server):
    def reply(question):
        topic = next(word for word in ["features", "around", "categories"] if word in question)
        name = question.split('"')[1]
        return completion(f"- {name} {topic}\n- {'Small' if topic == 'features' else 'small'}")

    server.reply = reply
    assert ask(server, "017.Blue_Jay", "{cat}") == {
        "017.Blue_Jay": ["blue jay features", "Small", "blue jay around", "blue jay categories"],
        "{cat}": ["{cat} features", "Small", "{cat} around", "{cat} categories"],
    }
    questions = Counter(request.body["messages"][-1]["content"] for request in server.requests)
    assert list(questions.values()) == [2] * 6
    assert len({str(request.body) for request in server.requests}) == 12


def test_a_request_holds_only_what_every_server_accepts(server):
    ask(server, key=f" {KEY}\n")
    request = server.requests[0]
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.body.keys() == {"model", "messages"} and request.body["model"] == "tiny"


@pytest.mark.parametrize("key", [KEY, ""])
def test_openai_settings_in_the_environment_are_not_used(server, monkeypatch, key):
    for name in ["API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"]:
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: Bearer ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/ambient")
    assert ask(server, key=key) == {"cat": ["fur"]}
    assert "must be a URL" in failure("", key=key)
    for request in server.requests:
        assert "ambient" not in f"{request.path} {request.headers}"
        assert request.headers["Authorization"] == f"Bearer {key or 'none'}"


def test_an_endpoint_does_not_print_its_key():
    assert KEY not in repr(Endpoint("http://127.0.0.1/v1", "tiny", KEY))


@pytest.mark.parametrize(
    "reply",
    [
        "- fur\n- a long tail",
        " * fur\r\n\r\n• a long tail.\r\n+ FUR",
        "-fur\n -a long tail",
        "1. fur\n2) a long tail",
        "Sure! Here they are:\n\n- fur\n- a long tail\n\nMost cats have both.",
        "## Features\n**Body**\n* **fur**\n---\n* *a long tail*",
        "1. **Body**:\n   - fur\n2. **Rear**\n   - a long tail",
        "1. **fur:** soft, dense\n2. **a long tail** - for balance",
        "**1. fur**\nIt is soft.\n**2. a long tail**\nIt sways.",
        "### 1. fur\n- fur (often striped)\n- a long tail — for balance",
        "fur: soft, dense\na long tail: for balance",
        "Features of a cat:\nfur\na long tail\nI hope this helps.",
        "```text\nfur\na long tail\n```",
        "fur (soft, dense), a long tail",
        'Sure, here they are: "fur", and "a long tail".',
        "Features: fur; a long tail",
        "<think>\n- scales? No.\n</think>\n- fur\n- a long tail",
        "- scales? No.\n</think>\n- fur\n- a long tail",
    ],
)
def test_a_list_is_read_however_it_is_written(reply):
    assert concepts_in(reply) == ["fur", "a long tail"]


def test_concepts_keep_their_digits_hyphens_and_length():
    concepts = ["4 legs", "2.5 m wings", "a 16:9 screen", "I-beams", "red, round", "a" * 80]
    assert concepts_in("\n".join(concepts)) == concepts
    assert concepts_in("\n".join(f"- {concept}" for concept in concepts)) == concepts


@pytest.mark.parametrize(
    "reply", ["", "- ", "<think>\n- fur", "I'm sorry, I can't help with that."]
)
def test_a_reply_with_no_list_has_no_concepts(reply):
    assert concepts_in(reply) == []


@pytest.mark.parametrize("reply", ["- fur\n- paws\n- a lo", "- fur\n- paws\n", "fur, paws, a lo"])
def test_an_item_cut_by_the_length_limit_is_dropped(server, reply):
    server.reply = lambda question: completion(reply, "length")
    assert ask(server) == {"cat": ["fur", "paws"]}


def test_empty_replies_are_an_error_only_when_a_class_has_no_others(server):
    server.reply = lambda question: completion("- a sofa" if 'around "cat"' in question else None)
    assert ask(server) == {"cat": ["a sofa"]}
    assert "no concepts for the class 'Sea_Lion'" in failure(server.url, ["cat", "Sea_Lion"])


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks(server):
    turns, limited = count(), (429, {}, {"Retry-After": "1"})
    server.reply = lambda question: completion("- fur") if next(turns) else limited
    start = time.monotonic()
    assert ask(server) == {"cat": ["fur"]}
    assert time.monotonic() - start >= 1 and len(server.requests) == 7


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, {"error": {"message": f"Wrong key {KEY}"}}, {}), "did not accept the key."),
        ((403, {"error": {"message": f"{KEY}\nis barred"}}, {}), "(HTTP 403: *** is barred)"),
        ((404, {"error": {"message": "Pull it first"}}, {}), "has no model 'tiny'"),
        ((404, "404 page not found", {}), "should end in /v1 (HTTP 404: 404 page not found)"),
        ((400, {"detail": "Not loaded"}, {}), "run the model 'tiny' (HTTP 400: Not loaded)"),
        ((429, {"error": "Slow down"}, AT_ONCE), "rate limit or quota (HTTP 429: Slow down)"),
        ((502, PAGE, HTML | AT_ONCE), "(HTTP 502: Bad Gateway)"),
        ((200, PAGE, HTML), "did not reply with a chat completion"),
        ((200, '{"choices": [', {}), "did not reply with a chat completion"),
        ((200, {"choices": []}, {}), "did not reply with a chat completion"),
        ((200, {"error": "No such route"}, {}), "did not reply with a chat completion"),
    ],
)
def test_a_failure_names_its_cause_and_never_the_key(server, reply, cause):
    server.reply = lambda question: reply
    message = failure(server.url)
    assert cause in message and server.url in message


def test_a_missing_or_mangled_key_is_a_clear_stop(server):
    server.reply = lambda question: (401, {}, {})
    assert "needs a key" in failure(server.url, key="")
    assert "Copy it again" in failure(server.url, key=f"“{KEY}”")


@pytest.mark.parametrize("url", ["127.0.0.1/v1", "http://", "http://127.0.0.1:port/v1", KEY])
def test_a_bad_address_is_a_clear_stop(url):
    assert "must be a URL" in failure(url)


def test_a_server_that_is_down_or_silent_is_a_clear_stop(monkeypatch):
    monkeypatch.setattr(llm, "RETRIES", 0)
    monkeypatch.setattr(llm, "TIMEOUT_SECONDS", 0.1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert "cannot be reached" in failure(url)
        silent.listen()
        assert "did not answer in time" in failure(url)


def test_the_first_failure_cancels_the_rest_without_waiting_for_a_slow_reply(server):
    stopped, answered = Event(), []

    def reply(question):
        if 'around "0"' in question:
            return 401, {}, {}
        stopped.wait(20)
        answered.append(question)
        return completion("- fur")

    server.reply = reply
    assert "did not accept the key" in failure(server.url, [str(n) for n in range(50)])
    assert answered == []
    stopped.set()
    time.sleep(0.3)
    assert len(server.requests) <= 2 * llm.PARALLEL_REQUESTS


def assertion(start, relation, end, weight=1.0):
    nodes = [f"/r/{relation}", f"/c/{start}", f"/c/{end}"]
    details = json.dumps({"dataset": "/d/conceptnet/4/en", "sources": [], "weight": weight})
    return "\t".join([f"/a/[{'/,'.join(nodes)}/]", *nodes, details]) + "\n"


ASSERTIONS = "".join(
    [
        assertion("en/cat", "HasA", "en/four_legs", 2),
        assertion("en/cat/n/wn/animal", "IsA", "en/feline/n/wn/animal", 6),
        assertion("en/cat/n", "IsA", "en/feline"),
        assertion("en/whisker/n", "PartOf", "en/cat", 3),
        assertion("en/cat", "HasProperty", "en/furry", 0.5),
        assertion("en/t_shirt", "MadeOf", "en/piqué"),
        # None of these describes a cat in English.
        assertion("en/cat", "PartOf", "en/household"),
        assertion("en/kitten", "IsA", "en/cat"),
        assertion("en/cat", "AtLocation", "en/sofa"),
        assertion("en/cat", "IsA", "fr/félin"),
        assertion("enm/cat", "IsA", "en/beast"),
        assertion("en/catfish", "IsA", "en/fish"),
        assertion("en/cat/n", "IsA", "en/cat"),
    ]
).encode()
CAT = ["feline", "whisker", "four legs", "furry"]


def related(folder, content, classes=("cat",), name="assertions.csv"):
    (folder / name).write_bytes(content)
    return related_concepts(folder / name, classes)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", ASSERTIONS),
        ("packed.csv.gz", gzip.compress(ASSERTIONS)),
        ("windows.csv", b"\xef\xbb\xbf" + ASSERTIONS.replace(b"\n", b"\r\n") + b"\r\n"),
    ],
    ids=["plain", "packed", "windows"],
)
def test_conceptnet_describes_each_class_with_the_strongest_first(tmp_path, name, content):
    found = related(tmp_path, content, ["cat", "003.Cat", "T-shirt"], name)
    assert found == {"cat": CAT, "003.Cat": CAT, "T-shirt": ["piqué"]}


def test_a_class_keeps_its_thirty_strongest_concepts(tmp_path):
    lines = "".join(assertion("en/cat", "HasA", f"en/part_{n}", n) for n in range(40))
    assert related(tmp_path, lines.encode()) == {"cat": [f"part {n}" for n in range(39, 9, -1)]}


def test_no_line_is_lost_in_a_file_of_several_megabytes(tmp_path):
    names = [f"class{n}" for n in range(20_000)]
    lines = "".join(assertion(f"en/{name}", "IsA", "en/thing") for name in names)
    assert related(tmp_path, lines.encode(), names) == {name: ["thing"] for name in names}


def test_a_class_that_conceptnet_lacks_is_reported(tmp_path, caplog):
    assert related(tmp_path, ASSERTIONS, ["cat", "Zorb"]) == {"cat": CAT, "Zorb": []}
    assert caplog.messages == ["ConceptNet has no concepts for 'Zorb'."]
    with pytest.raises(FvlcError, match=r"any of the classes: '0', .* '7', \.\.\."):
        related(tmp_path, ASSERTIONS, [str(n) for n in range(12)])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.csv", b"", "not a file of tab-separated ConceptNet 5 assertions"),
        ("commas.csv", ASSERTIONS.replace(b"\t", b","), "not a file of tab-separated"),
        ("cut.csv", ASSERTIONS + ASSERTIONS[:100], "Line 14 of .* is not a ConceptNet assertion"),
        ("weightless.csv", ASSERTIONS.replace(b"weight", b"w"), "Line 1 of"),
        ("cut.gz", gzip.compress(ASSERTIONS)[:-20], "not a complete gzip file"),
        ("misnamed.csv", gzip.compress(ASSERTIONS), "in UTF-8, plain or .gz"),
    ],
    ids=["empty", "commas", "cut", "weightless", "cut gzip", "misnamed"],
)
def test_a_file_in_another_format_is_a_clear_stop(tmp_path, name, content, cause):
    with pytest.raises(FvlcError, match=cause):
        related(tmp_path, content, name=name)


def test_a_missing_conceptnet_file_is_a_clear_stop(tmp_path):
    with pytest.raises(FvlcError, match="cannot be opened: No such file"):
        related_concepts(tmp_path / "absent.csv.gz", ["cat"])


def test_a_proxy_is_not_used_for_this_machine(server, monkeypatch):
    with scripted_server() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert ask(server, key=KEY) == {"cat": ["fur"]}
    assert proxy.requests == []


def test_a_query_is_kept_and_a_redirect_is_named(server):
    server.reply = lambda question: (301, {}, {"Location": f"{server.url}/new"})
    assert f"has moved to {server.url}/new" in failure(f"{server.url}?api-version=1")
    assert server.requests[0].path == "/v1/chat/completions?api-version=1"


def test_a_silent_server_is_not_waited_for_again_at_each_retry(server, monkeypatch):
    monkeypatch.setattr(llm, "TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(llm, "CONNECTING_SECONDS", 0.1)
    given_up = Event()
    server.reply = lambda question: given_up.wait(20) and completion("- fur")
    assert "did not answer in time" in failure(server.url)
    assert len(server.requests) < llm.PARALLEL_REQUESTS * llm.RETRIES
    given_up.set()
