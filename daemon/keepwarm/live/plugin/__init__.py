"""The Claude Code plugin as a carrier: it reports from inside the client, and pings when told to."""

from keepwarm.errors import KeepwarmError
from keepwarm.live.chores import Chores
from keepwarm.live.control import Control
from keepwarm.live.desk import Desk
from keepwarm.live.keeper import Keeper
from keepwarm.live.knowledge import Knowledge
from keepwarm.live.observed import Observed
from keepwarm.live.plugin.display import Display
from keepwarm.live.plugin.hub import Hub
from keepwarm.live.plugin.link import Shared
from keepwarm.live.plugin.memory import Memory
from keepwarm.live.plugin.messages import Command, Report
from keepwarm.live.tracker import Tracker
from keepwarm.providers.prices import PriceBook
from keepwarm.service import claude_plugin
from keepwarm.settings import Settings
from keepwarm.store import Store


def attach(
    *,
    settings: Settings,
    store: Store,
    keeper: Keeper,
    knowledge: Knowledge,
    prices: PriceBook,
    tracker: Tracker,
    observed: Observed,
    control: Control,
    desk: Desk,
    chores: Chores,
) -> None:
    try:
        claude_plugin.upgrade()
    except KeepwarmError as error:
        desk.notices.append(f"the Claude Code plugin was not updated: {error}")
    display = Display(store, keeper, desk)
    shared = Shared(keeper, knowledge, prices, Memory(store, keeper), observed.signal)
    hub = Hub(shared, display, desk, settings.plan_limit_percent)
    control.add("/plugin/sync", Report, hub.sync)
    control.add("/plugin/command", Command, hub.command)
    chores.every(1, "looking after Claude Code sessions", hub.look_after)
    control.on_close.append(hub.close)
    tracker.inside = hub.inside
    observed.carried.append(hub.carries)
    keeper.on_ping.append(display.note_ping)
