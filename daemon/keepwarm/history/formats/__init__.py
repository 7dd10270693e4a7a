"""One module per client, each with a `FORMAT`."""

from keepwarm.history.formats import claude_code, codex, gemini_cli, opencode

FORMATS = (claude_code.FORMAT, codex.FORMAT, gemini_cli.FORMAT, opencode.FORMAT)
