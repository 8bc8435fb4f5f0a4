"""Concepts from a language model, asked the three questions of Label-free CBM."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from queue import Empty, SimpleQueue
from textwrap import shorten
from typing import Annotated

import httpx2
import msgspec
import openai
from openai.types.chat import ChatCompletionMessageParam

from fvlc_core import progress
from fvlc_core.concepts.vocabulary import Endpoint
from fvlc_core.config import LOOPBACK
from fvlc_core.data.text import distinct, plain_name
from fvlc_core.errors import FvlcError

PARALLEL_REQUESTS = 4
RETRIES = 4
# Long, since a local server may load its model first and then answer one request at a time.
TIMEOUT_SECONDS, CONNECTING_SECONDS = 300, 5

INSTRUCTION = "Answer with a short bulleted list of brief phrases, and nothing else."
# Each question, with two worked examples.
QUESTIONS = {
    'Which visual features best identify "{}" in a photo?': {
        "puffin": ["a thick orange beak", "a white face", "black wings", "webbed feet"],
        "wheelbarrow": ["a single front wheel", "two long handles", "a deep metal tray"],
    },
    'What is usually seen around "{}" in a photo?': {
        "puffin": ["a sea cliff", "waves", "a burrow", "small fish"],
        "wheelbarrow": ["a garden path", "a heap of soil", "a spade"],
    },
    'Which broader categories does "{}" belong to?': {
        "puffin": ["a seabird", "a bird", "an animal"],
        "wheelbarrow": ["a cart", "a garden tool", "equipment"],
    },
}

# Some chat templates open the block themselves, and the length limit can leave it unclosed.
THOUGHTS = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)
EMPHASIS = re.compile(r"\*\*|__|(?<!\S)\*(?=\S)|(?<=\S)\*|[`\"“”]")
BULLET = re.compile(r"\s*(?:[-*+\u2013]\s|•|-(?=[^\W\d])|\(?\d+[.)](?!\d))\s*")
HEADING = re.compile(r"^\s*(?:#|```).*|^\s*\*\*[^*]+\*\*\s*$(?=\s*^\s*[-*•]\s)", re.MULTILINE)
CHATTER = re.compile(
    r"^(?:(?:sure|certainly|okay|of course|here|these)[ ,.!'\u2019][^:]*:?"
    r"|(?:i[ '\u2019]|sorry|let me|note:).*|.*[:!?]$)",
    re.IGNORECASE,
)
ASIDE = re.compile(r"\s\(.*?\)")
EXPLANATION = re.compile(r"(?::(?!\d)|\s[-\u2013]\s|—).*")

type Conversation = list[ChatCompletionMessageParam]


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # The stock client adds an organisation, a project and headers from the environment.
        return {"Accept": "application/json", "Content-Type": "application/json"}


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]


def ask_for_concepts(endpoint: Endpoint, classes: Sequence[str]) -> dict[str, list[str]]:
    """For each class: its visual features, its surroundings and its superclasses."""
    with _client(endpoint) as client:
        pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
        try:
            asked = {
                name: [pool.submit(_ask, client, endpoint, chat) for chat in _conversations(name)]
                for name in dict.fromkeys(classes)
            }
            _wait_for([request for own in asked.values() for request in own], endpoint)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    found = {
        name: distinct(concept for request in own for concept in request.result())
        for name, own in asked.items()
    }
    for name, concepts in found.items():
        if not concepts:
            raise FvlcError(
                f"The language model {endpoint.model!r} gave no concepts for the class {name!r}."
            )
    return found


def _conversations(name: str) -> Iterator[Conversation]:
    for question, examples in QUESTIONS.items():
        # The examples swap places, or a server that does not sample would only repeat itself.
        for order in (list(examples), reversed(examples)):
            chat: Conversation = [{"role": "system", "content": INSTRUCTION}]
            for example in order:
                answer = "\n".join(f"- {concept}" for concept in examples[example])
                chat.append({"role": "user", "content": question.format(example)})
                chat.append({"role": "assistant", "content": answer})
            yield [*chat, {"role": "user", "content": question.format(plain_name(name))}]


def _client(endpoint: Endpoint) -> _Client:
    url, key = endpoint.url.strip(), endpoint.key.strip()
    bad_url = "The language model's address must be a URL such as http://localhost:11434/v1."
    if not re.fullmatch(r"(?i)https?://[^\s/]\S*", url):
        raise FvlcError(bad_url)
    if not (key.isascii() and key.isprintable()):
        raise FvlcError("The language model's key has a character that no key has. Copy it again.")
    try:
        address = httpx2.URL(url)
        # A proxy cannot reach this machine's own server, and would be shown the key.
        transport = openai.DefaultHttpxClient(
            trust_env=address.host not in LOOPBACK, follow_redirects=False
        )
        return _Client(
            base_url=address.copy_with(query=None),
            default_query=dict(address.params),
            http_client=transport,
            # The client insists on a key, and servers that need none ignore it.
            api_key=key or "none",
            max_retries=RETRIES,
            timeout=openai.Timeout(TIMEOUT_SECONDS, connect=CONNECTING_SECONDS),
        )
    except httpx2.InvalidURL:
        raise FvlcError(bad_url) from None
    except ImportError, ValueError, OSError:
        raise FvlcError(
            "The proxy or the certificates in the environment cannot be used. Check HTTPS_PROXY, "
            "ALL_PROXY and SSL_CERT_FILE."
        ) from None


def _ask(client: _Client, endpoint: Endpoint, chat: Conversation) -> list[str]:
    try:
        # No temperature and no length limit: reasoning models reject one and use up the other.
        raw = client.chat.completions.with_raw_response.create(model=endpoint.model, messages=chat)
        choice = msgspec.json.decode(raw.content, type=_Completion).choices[0]
    except (openai.APIError, msgspec.DecodeError) as error:
        raise _server_error(endpoint, _failure(error, endpoint)) from None
    return concepts_in(choice.message.content or "", choice.finish_reason == "length")


def _wait_for(requests: Sequence[Future[list[str]]], endpoint: Endpoint) -> None:
    """In order of arrival, so that a slow reply cannot hide a failure."""
    finished: SimpleQueue[Future[list[str]]] = SimpleQueue()
    for request in requests:
        request.add_done_callback(finished.put)
    try:
        for _ in progress.track(requests, "Asking the language model", "question"):
            # The client would wait out its whole timeout again at each retry.
            finished.get(timeout=TIMEOUT_SECONDS + CONNECTING_SECONDS).result()
    except Empty:
        raise _server_error(endpoint, "did not answer in time.") from None


def concepts_in(reply: str, cut_short: bool = False) -> list[str]:
    """The items of a reply. One that the length limit has `cut_short` loses its unfinished end."""
    text = THOUGHTS.sub("", reply)
    if cut_short:
        last = "\n" if "\n" in text.lstrip() else ","
        text = text.rpartition(last)[0]
    lines = [line for line in EMPHASIS.sub("", HEADING.sub("", text)).splitlines() if line.strip()]
    items = _bulleted(lines) or _unbulleted(lines)
    terms = (EXPLANATION.sub("", ASIDE.sub("", item)) for item in items)
    return distinct(term.strip(" .,;") for term in terms if re.search(r"\w", term))


def _bulleted(lines: list[str]) -> list[str]:
    bullets = [found for line in lines if (found := BULLET.match(line))]
    indents = [len(bullet[0]) - len(bullet[0].lstrip()) for bullet in bullets]
    return [
        bullet.string[bullet.end() :]
        for bullet, (indent, following) in zip(bullets, pairwise([*indents, 0]), strict=True)
        # A bullet with others nested under it is their heading. One space is only a ragged edge.
        if following <= indent + 1
    ]


def _unbulleted(lines: list[str]) -> list[str]:
    items = [item for line in lines if (item := CHATTER.sub("", line.strip()))]
    if len(items) == 1:
        listed = re.split(r"[,;]", ASIDE.sub("", items[0]).rpartition(":")[2])
        if len(listed) > 1:
            return [item.strip().removeprefix("and ") for item in listed]
    return items


def _server_error(endpoint: Endpoint, fault: str) -> FvlcError:
    return FvlcError(f"The server at {_quotable(endpoint.url, endpoint)} {fault}")


def _failure(error: Exception, endpoint: Endpoint) -> str:
    match error:
        case openai.APITimeoutError():
            return "did not answer in time."
        case openai.APIConnectionError():
            return f"cannot be reached: {_quotable(error.__cause__ or error, endpoint)}"
        case openai.AuthenticationError():
            # Its own words are left out, since they may quote part of the key.
            return "did not accept the key." if endpoint.key else "needs a key."
        case openai.RateLimitError():
            return f"is over its rate limit or quota ({_status(error, endpoint)})."
        case openai.NotFoundError():
            return (
                f"has no model {endpoint.model!r}, or its address should end in /v1"
                f" ({_status(error, endpoint)})."
            )
        case openai.APIStatusError() if error.response.has_redirect_location:
            return f"has moved to {_quotable(error.response.headers['location'], endpoint)}"
        case openai.APIStatusError():
            return f"could not run the model {endpoint.model!r} ({_status(error, endpoint)})."
    return "did not reply with a chat completion. Check the address, which usually ends in /v1."


def _status(error: openai.APIStatusError, endpoint: Endpoint) -> str:
    said = error.body
    if isinstance(said, dict):
        said = said.get("message") or said.get("detail")
    if not said or str(said).lstrip().startswith("<"):
        said = error.response.reason_phrase
    return f"HTTP {error.status_code}: {_quotable(said, endpoint)}"


def _quotable(text: object, endpoint: Endpoint) -> str:
    """One short line, without the key."""
    key = endpoint.key.strip()
    return shorten(str(text).replace(key, "***") if key else str(text), 200)
