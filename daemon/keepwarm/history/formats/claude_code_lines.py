"""The fields that keepwarm reads from a line of a Claude Code transcript. The parser skips all others."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from keepwarm.core.records import Usage
from keepwarm.history.log import Name, Tokens


class _Split(Struct, gc=False):
    ephemeral_1h_input_tokens: Tokens | None = None


class _Usage(Struct, gc=False):
    input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_creation: _Split | None = None

    def billed(self, requested: str | None = None) -> Usage:
        written = self.cache_creation_input_tokens or 0
        if self.cache_creation:
            long = min(written, self.cache_creation.ephemeral_1h_input_tokens or 0)
        else:
            long = written if requested == "1h" else 0
        read = self.cache_read_input_tokens or 0
        return Usage(self.input_tokens or 0, read, written - long, long, self.output_tokens or 0)


class Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    name: Name | None = None


class Message(Struct, gc=False):
    id: Name | None = None
    model: Name | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    diagnostics: Any = None


class Attachment(Struct, gc=False):
    source: Any = None
    sent: Message | None = None
    came: Message | None = None


class _Progress(Struct, gc=False, rename="camel"):
    agent_id: Name | None = None
    message: "Line | None" = None


class Line(Struct, gc=False, rename="camel"):
    type: str = ""
    subtype: str | None = None
    timestamp: datetime | None = None
    session_id: Name | None = None
    agent_id: Name | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    cwd: Name | None = None
    entrypoint: str | None = None
    message: Message | None = None
    id: Name | None = None
    uuid: Name | None = None
    request_id: Name | None = None
    request_ref: Name | None = None
    shape_hash: str | None = None
    prompt_cache_requested: str | None = None
    effort: Name | int | None = None
    origin: Any = None
    forked_from: Any = None
    attachment: Attachment | None = None
    data: _Progress | None = None
