"""Which client and which credential a request came from."""

import re
import secrets
from base64 import urlsafe_b64decode
from hashlib import blake2b

from keepwarm.providers.base import Headers, Sender

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_ACCOUNT_HEADERS = ("anthropic-workspace-id", "openai-organization", "openai-project")
_SALT = secrets.token_bytes(16)
_PRODUCT = re.compile(r"([\w .-]{1,40})/(?:([A-Za-z]{1,20}) )?v?(\d[\w.+-]{0,30})")
USE_THE_PLUGIN = "for Claude Code, `keepwarm connect claude-code` pings from inside the client instead"


def sender(headers: Headers) -> Sender:
    agent = headers.get("user-agent", "")
    product = _PRODUCT.match(agent)
    found = Sender(version=product[0] if product else "")
    if session := headers.get("x-claude-code-session-id"):
        found.client, found.session = "claude-code", session
        found.agent = headers.get("x-claude-code-agent-id", "")
        found.entrypoint = "sdk" if "sdk" in agent else "cli"
    elif session := headers.get("x-opencode-session-id"):
        parent = headers.get("x-parent-session-id")
        found.client = "opencode"
        found.session, found.agent = (parent, session) if parent else (session, "")
    elif agent.startswith("codex") and (session := headers.get("session-id")):
        thread = headers.get("thread-id", session)
        found.client, found.session, found.agent = "codex", session, "" if thread == session else thread
        found.entrypoint = "sdk" if agent.startswith("codex_exec") else "cli"
    elif agent.startswith("GeminiCLI"):
        found.client = "gemini-cli"
    else:
        found.session = headers.get("x-keepwarm-session", "")
    found.session, found.agent = found.session[:200], found.agent[:200]
    return found


def fingerprint(headers: Headers) -> str:
    """Tells credentials apart within one run of the daemon, and is useless outside it."""
    values = "\n".join(headers.get(name, "") for name in (*_KEY_HEADERS, *_ACCOUNT_HEADERS))
    return blake2b(values.encode(), key=_SALT, digest_size=8).hexdigest()


def _jwt_claims(text: str) -> list[bytes]:
    # Whole groups of four characters always decode, and the claims' names do not come last.
    return [urlsafe_b64decode(each) for each in re.findall(r"\.(eyJ[\w-](?:[\w-]{4})*)", text, re.ASCII)]


def unreplayable(headers: Headers) -> str:
    """Why this request's credential must not be kept, whatever the provider."""
    keys = " ".join(headers.get(name, "") for name in _KEY_HEADERS)
    if "sk-ant-oat" in keys or "oauth-" in headers.get("anthropic-beta", ""):
        return f"a subscription token is never kept or replayed; {USE_THE_PLUGIN}"
    if "chatgpt-account-id" in headers or any(b"chatgpt_" in claims for claims in _jwt_claims(keys)):
        return "a ChatGPT subscription token is never kept or replayed"
    if "AWS4-" in keys:
        return f"a SigV4 signature covers the body and the time, so it cannot be replayed; {USE_THE_PLUGIN}"
    return ""
