"""The name of every number in `features`, and how to say it to a person."""

from typing import NamedTuple


class Cue(NamedTuple):
    topic: str  # the unit of an ablation
    high: str  # in words, when its value is above 0; cues with the same words are explained as one
    low: str = ""


_ELSEWHERE = Cue("other sessions", "you have typed prompts in other sessions since")
_OPENED = Cue("other sessions", "you have opened a newer session since")
_HOURS = Cue(
    "active hours", "you are often active at that time of day", "you are seldom active at that time of day"
)

CUES = {
    "tool_running": Cue("last reply", "the agent is waiting on a tool"),
    "delegated": Cue("last reply", "the agent is waiting on a subagent"),
    "left_subagent": Cue("last reply", "the turn ended just after starting a subagent"),
    "question_open": Cue("last reply", "the agent is waiting for your answer"),
    "asks": Cue("last reply", "the reply ended with a question"),
    "self_started": Cue("last reply", "the last turn began without a prompt from you"),
    "turn_length": Cue("last reply", "the last turn was a long one", "the last turn was a short one"),
    "prompts": Cue("this session", "this session has had many prompts", "this session has had few prompts"),
    "breaks": Cue("this session", "this session has had several breaks", "this session has had few breaks"),
    "long_breaks": Cue("this session", "this session has been resumed after an hour or more"),
    "just_resumed": Cue("this session", "this session had only just been resumed"),
    "session_age": Cue("this session", "this session has been open for hours", "this session is young"),
    "resumes_lately": Cue(
        "other sessions",
        "lately you resume sessions more than you open new ones",
        "lately you open new sessions more than you resume old ones",
    ),
    "prompted_elsewhere": _ELSEWHERE,
    "prompts_elsewhere": _ELSEWHERE,
    "opened_another": _OPENED,
    "others_opened": _OPENED,
    "opened_at_once": _OPENED,
    **{
        f"resume_{count}": Cue("routine", f"your history of sessions at their resume number {count}")
        for count in range(1, 7)
    },
    "subagent_idle": Cue("role", "the subagent is waiting for its next task"),
    "subagent_finished": Cue("role", "the subagent has given its answer"),
    "headless_finished": Cue("role", "the headless run has given its answer"),
    "program_finished": Cue("role", "the program has had its answer"),
    "typing": Cue("signals", "you have been typing in this session"),
    "focused": Cue("signals", "this session's window has the focus"),
    "blurred": Cue("signals", "you have left this session's window"),
    "background": Cue("signals", "a background task is running"),
    "waiting": Cue("signals", "the session is waiting on a permission or an answer"),
}

# In the order of `Situation.window`.
WINDOW_CUES = {
    "active_early": _HOURS,
    "active_late": _HOURS,
    "active_soon": _HOURS,
    "working_time": Cue(
        "active hours",
        "the pause has run through your usual working hours",
        "the pause falls mostly outside your usual working hours",
    ),
    "working_time_ahead": Cue("active hours", ""),  # mostly the passing of time, so no reason of its own
    "like_earlier_breaks": Cue(
        "this session",
        "this session's earlier breaks were about this long",
        "this session's earlier breaks were longer than this",
    ),
    "at_keyboard": Cue("other sessions", "you were at the keyboard a moment ago"),
}
