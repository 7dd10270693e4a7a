"""The core's one entrance: an event goes in, and commands come out."""

from keepwarm.core import events
from keepwarm.core.board import Board
from keepwarm.core.commands import (
    Command,
)
from keepwarm.core.forecast import Forecaster
from keepwarm.core.listening import Listening
from keepwarm.core.pinging import Pinging
from keepwarm.core.rules import Rules


class Engine:
    def __init__(self, rules: Rules, forecaster: Forecaster, run: str = "") -> None:
        """`run` keeps ping ids apart from those of other engines that write to the same ledger."""
        self._board = board = Board(rules, forecaster)
        self._listening, self._pinging = Listening(board), Pinging(board, run)
        # For drivers to read; only `handle` changes them.
        self.rules, self.forecaster = rules, forecaster
        self.pauses, self.accounts = board.pauses, board.accounts
        self.next_due, self.in_flight, self.plan = board.agenda.next_due, board.in_flight, board.plan

    def handle(self, event: events.Event) -> list[Command]:
        match event:
            case events.Ticked():
                while (thread := self._board.agenda.pop(event.at)) is not None:
                    self._pinging.attend(self.pauses[thread], event.at)
            case events.RequestStarted():
                self._board.requests.setdefault(event.thread, set()).add(event.request)
            case events.RequestAbandoned():
                self._listening.land(event.thread, event.request)
            case events.RequestFinished():
                self._listening.finish(event)
            case events.PingAnswered():
                self._pinging.judge(event)
            case events.PingFailed():
                self._pinging.fail(event)
            case events.Signalled():
                self._listening.signal(event.signal)
            case events.ClockSteppedBack():
                self._listening.doubt(event.at)
            case events.Amendment() if event.thread in self.pauses:
                self._listening.amend(self.pauses[event.thread], event)
        return self._board.take_commands(event.at)
