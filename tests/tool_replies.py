"""What a model behind an API says when it calls tools."""

import json


def call(code, number=0):
    function = {"name": "python", "arguments": json.dumps({"code": code})}
    return {"id": f"id-{number}", "type": "function", "function": function}


def outputs(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def calling(*cells):
    """A model that runs these cells, one a turn, and boxes the last output."""

    def reply(body):
        seen = outputs(body)
        if len(seen) == len(cells):
            return {"content": f"So \\boxed{{{seen[-1]}}}", "reasoning_content": "Done."}
        turn = {"content": None, "reasoning_content": f"Step {len(seen)}."}
        return turn | {
            "tool_calls": [call(cells[len(seen)], len(seen))],
            "finish_reason": "tool_calls",
        }

    return reply
