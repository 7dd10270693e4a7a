"""Ask about a long file, wait, and ask again, with keepwarm keeping the cache warm in between.

    export ANTHROPIC_API_KEY=...
    keepwarm exec -- python review.py FILE [MINUTES]

`keepwarm exec` sets the base URL, which is all that a program needs. The headers are optional.
"""

import sys
import time
from pathlib import Path

import anthropic

document = Path(sys.argv[1]).read_text(encoding="utf-8")
pause = 60 * float(sys.argv[2] if len(sys.argv) > 2 else 8)
client = anthropic.Anthropic(default_headers={"x-keepwarm-session": "review"})


def ask(question: str, headers: dict[str, str]) -> None:
    reply = client.messages.create(
        model="claude-sonnet-5-6",
        max_tokens=500,
        system=[{"type": "text", "text": document, "cache_control": {"type": "ephemeral"}}],
        messages=[{"role": "user", "content": question}],
        extra_headers=headers,
    )
    print("".join(block.text for block in reply.content if block.type == "text"))
    usage = reply.usage
    print(f"[cache: {usage.cache_read_input_tokens} read, {usage.cache_creation_input_tokens} written]")


ask("Summarise this in three lines.", {"x-keepwarm-return-in": "10m"})
time.sleep(pause)  # a build, a batch job or a person's approval
ask("What is its weakest part?", {"x-keepwarm-done": "1"})
