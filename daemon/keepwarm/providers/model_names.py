"""The many spellings of one model's name."""

import re

# What clouds and gateways put around a name. None of it changes which model is meant.
_WRAPPING = re.compile(
    r"""^(arn:[^/]*/ | (.*/)?publishers/[a-z]+/models/ | models/
         | ((openrouter|anthropic|openai|google|gemini|bedrock|vertex_ai|azure|fireworks|fireworks_ai)/)+)?
         (([a-z-]+\.)?anthropic\.)?
      | (-v\d+:\d+|(?<=\d)-v1)?(@default)?(\[\d+[mk]\])?$""",
    re.VERBOSE,
)
_RELEASE = re.compile(r"(-v\d+)?[-@](20\d{6}|20\d\d-\d\d-\d\d|latest|00\d|customtools)$")
LONGEST_NAME = 256


def spelled(model: str) -> str:
    """`us.anthropic.claude-opus-4.5-20251101-v1:0[1m]` is `claude-opus-4-5-20251101`."""
    return _WRAPPING.sub("", model[:LONGEST_NAME].strip().lower()).replace(".", "-")


def family(model: str) -> str:
    """The name without its release date: `claude-opus-4-5`."""
    return _RELEASE.sub("", spelled(model))
