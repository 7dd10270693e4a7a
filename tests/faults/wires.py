"""One small conversation in each wire format."""

from typing import NamedTuple

from tests.support.simulator import MODEL, filler


class Wire(NamedTuple):
    prefix: str
    path: str

    @property
    def url(self):
        return self.prefix + self.path


WIRES = {
    "messages": Wire("", "/v1/messages"),
    "responses": Wire("/openai", "/v1/responses"),
    "chat": Wire("/openai", "/v1/chat/completions"),
    "gemini": Wire("/gemini", "/v1beta/models/gemini-2.5-pro:generateContent"),
}


def body_for(name, tokens, turns=("Hello",), schema=None):
    """`turns` are the user's and the model's in turn. `schema` describes a tool's input."""
    system, schema = filler(tokens, name), schema or {"type": "object"}
    said = [("assistant" if index % 2 else "user", text) for index, text in enumerate(turns)]
    messages = [{"role": role, "content": text} for role, text in said]
    return {
        "messages": {
            "model": MODEL,
            "max_tokens": 100,
            "cache_control": {"type": "ephemeral"},
            "tools": [{"name": "look", "input_schema": schema}],
            "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
            "messages": messages,
        },
        "responses": {
            "model": "gpt-6.2-sol",
            "tools": [{"type": "function", "name": "look", "parameters": schema}],
            "reasoning": {"effort": "low"},
            "instructions": system,
            "input": messages,
        },
        "chat": {
            "model": "gpt-6.2-sol",
            "max_completion_tokens": 100,
            "tools": [{"type": "function", "function": {"name": "look", "parameters": schema}}],
            "messages": [{"role": "system", "content": system}, *messages],
        },
        "gemini": {
            "tools": [{"functionDeclarations": [{"name": "look", "parameters": schema}]}],
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [
                {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}
                for role, text in said
            ],
        },
    }[name]
