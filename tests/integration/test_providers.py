"""Real provider clients, through Pydantic AI, against a scripted server."""

import json
import time
from contextlib import ExitStack

import pytest
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from perdure import Agent, tool
from perdure.values import new_id
from tests.support.graphs import chain
from tests.support.provider import Reply, chat, provider
from tests.support.waiting import events_so_far, shown_text


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


@pytest.fixture
def scripted(monkeypatch):
    """Gives a model name that leads to a scripted server, and that server's requests."""
    with ExitStack() as stack:

        def start(*replies, kind="openai-chat"):
            url, requests = stack.enter_context(provider(*replies))
            for name in ("OPENAI", "ANTHROPIC"):
                monkeypatch.setenv(f"{name}_BASE_URL", url)
                monkeypatch.setenv(f"{name}_API_KEY", "key")
            return f"{kind}:{new_id()}", requests

        yield start


async def ask(serve, client, model, prompt="go", **options):
    await serve(Agent("agent", model, **options))
    return await client.result(await client.start("agent", prompt))


async def test_a_tool_loop_over_chat_completions(serve, client, scripted):
    calls = [("add", '{"a": 2}'), ("add", "{broken")]
    model, requests = scripted(chat("Let me see.", calls=calls), chat("It is ", "3."))
    run = await ask(serve, client, model, "lone \ud800", tools=[add], instructions="Be brief.")
    assert run.output == {"answer": "It is 3."}
    assert (run.usage.input_tokens, run.usage.output_tokens) == (20, 10)
    function = requests[0]["tools"][0]["function"]
    assert function["description"] == "Add two numbers."
    assert function["parameters"]["properties"]["a"]["description"] == "The first."
    system, user, assistant, good, bad = requests[1]["messages"]
    assert (system["content"], user["role"], assistant["content"]) == (
        "Be brief.",
        "user",
        "Let me see.",
    )
    ids = [call["id"] for call in assistant["tool_calls"]]
    assert [good["tool_call_id"], bad["tool_call_id"]] == ids and len(set(ids)) == 2
    assert good["content"] == "3" and "Invalid arguments" in bad["content"]


def anthropic(*blocks):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    usage = {"input_tokens": 7, "output_tokens": 0}
    events = [{"type": "message_start", "message": message | {"usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}
    return Reply([*events, {"type": "message_delta", **end}, {"type": "message_stop"}])


async def test_anthropic_gets_its_signed_reasoning_back(serve, client, scripted):
    thinking = (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Hm."},
        {"type": "signature_delta", "signature": "signed"},
    )
    call = (
        {"type": "tool_use", "id": "t1", "name": "add", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"a": 2}'},
    )
    text = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Three."})
    model, requests = scripted(anthropic(thinking, call), anthropic(text), kind="anthropic")
    run = await ask(serve, client, model, tools=[add])
    assert (run.output, run.usage.input_tokens) == ({"answer": "Three."}, 14)
    _, assistant, results = requests[1]["messages"]
    assert assistant["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    assert results["content"][0]["tool_use_id"] == "t1"


def responses(item, *deltas):
    response = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": []}
    usage = {"input_tokens": 4, "output_tokens": 2, "total_tokens": 6}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *({"output_index": 0, "content_index": 0, "item_id": item["id"]} | d for d in deltas),
        {
            "type": "response.completed",
            "response": response | {"status": "completed", "usage": usage},
        },
    ]
    return Reply([event | {"sequence_number": n} for n, event in enumerate(events)])


async def test_a_tool_loop_over_openais_responses(serve, client, scripted):
    call = {
        "type": "function_call",
        "id": "f",
        "call_id": "c1",
        "name": "add",
        "arguments": '{"a":2}',
    }
    text = {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "in_progress",
        "content": [],
    }
    delta = {"type": "response.output_text.delta", "delta": "Three.", "logprobs": []}
    model, requests = scripted(responses(call), responses(text, delta), kind="openai")
    run = await ask(serve, client, model, tools=[add])
    assert (run.output, run.usage.output_tokens) == ({"answer": "Three."}, 4)
    assert requests[1]["input"][-1] == {
        "type": "function_call_output",
        "call_id": "c1",
        "output": "3",
    }


async def test_structured_output_is_asked_for_as_a_tool(serve, client, scripted):
    class City(BaseModel):
        name: str

    model, requests = scripted(chat(calls=[("final_result", '{"name": "Oslo"}')]))
    assert (await ask(serve, client, model, output=City)).output == {"answer": {"name": "Oslo"}}
    assert requests[0]["tool_choice"] == "required"


@pytest.mark.parametrize("cut", ["abruptly", "quietly"])
@pytest.mark.parametrize("through", ["agent", "generate"])
async def test_scenario_18_a_stream_that_fails_halfway_is_reset(
    serve, client, scripted, cut, through
):
    model, _ = scripted(chat("Wrong ", "start", cut=cut), chat("Right ", "answer."))

    async def write(state, ctx):
        return {"value": await ctx.generate("go", model=model)}

    await serve(Agent("agent", model), chain("generate", write=write))
    run = await client.result(await client.start(through, "go" if through == "agent" else {}))
    events = await events_so_far(client, run)
    assert "reset" in [event.type for event in events]
    assert (
        shown_text(events) == run.output.get("answer", run.output.get("value")) == "Right answer."
    )


async def test_429_and_5xx_are_retried_honouring_retry_after(serve, client, scripted):
    limited = Reply(status=429, headers={"Retry-After": "1"})
    model, requests = scripted(limited, Reply(status=503), chat("Done."))
    began = time.monotonic()
    run = await ask(serve, client, model)
    assert (run.output, len(requests)) == ({"answer": "Done."}, 3)
    first, _ = await events_so_far(client, run, "step_failed")
    assert first.data["retry_in"] == 1 <= time.monotonic() - began


async def test_a_refused_key_fails_at_once_with_the_providers_words(serve, client, scripted):
    model, requests = scripted(Reply(status=401, error={"message": "Incorrect API key"}))
    run = await ask(serve, client, model)
    assert (run.error.code, len(requests)) == ("model_error", 1)
    assert "Incorrect API key" in run.error.message


async def test_an_overflowing_context_is_compacted_and_sent_again(serve, client, scripted):
    overflow = Reply(status=400, error={"message": "too long", "code": "context_length_exceeded"})
    model, requests = scripted(chat(calls=[("dump", "{}")]), overflow, chat("Fine."))
    run = await ask(serve, client, model, tools=[tool(lambda: "x" * 9000, name="dump")])
    assert run.output == {"answer": "Fine."}
    assert len(json.dumps(requests[2])) < len(json.dumps(requests[1])) / 2


@pytest.mark.parametrize(("model", "words"), [(None, "PERDURE_MODEL"), ("gpt5", "Unknown model")])
async def test_a_missing_or_unknown_model_says_so(serve, client, model, words):
    assert words in (await ask(serve, client, model)).error.message


async def test_a_model_instance_that_cannot_stream_works(serve, client):
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart("Hello.")]))
    run = await ask(serve, client, model)
    assert shown_text(await events_so_far(client, run)) == run.output["answer"] == "Hello."


async def test_a_token_limit_ends_a_runaway(serve, client, scripted):
    model, requests = scripted(*[chat(calls=[("add", '{"a": 1}')])] * 3)
    run = await ask(serve, client, model, tools=[add], max_tokens=20)
    assert (run.status, run.error.code, len(requests)) == ("failed", "limit_exceeded", 2)
    assert "20 tokens" in run.error.message


@pytest.mark.parametrize(
    ("reply", "words"),
    [(chat("Well", finish="content_filter"), "filtered"), (chat(finish="length"), "max_tokens")],
)
async def test_a_filtered_or_unbegun_reply_is_no_answer(serve, client, scripted, reply, words):
    model, _ = scripted(reply)
    assert words in (await ask(serve, client, model)).error.message
