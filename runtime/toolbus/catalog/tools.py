"""The catalog of tools. A name belongs to the service that announced it first."""

from collections.abc import Collection, Sequence

from toolbus.bus import Bus
from toolbus.catalog.table import Table
from toolbus.core.toolset import suggest
from toolbus.errors import ConfigError, NotFound
from toolbus.wire.base import Decoder
from toolbus.wire.tools import ToolEntry
from toolbus.wire.topics import TOOLS


class ToolCatalog(Table[ToolEntry]):
    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, TOOLS, Decoder(ToolEntry))

    def _put(self, key: str, entry: ToolEntry) -> None:
        if key == entry.definition.name and self.entries.get(key, entry).owner == entry.owner:
            self.entries[key] = entry

    def check_free(self, service: str, names: Collection[str]) -> None:
        for name in names:
            known = self.entries.get(name)
            if known and known.owner != service:
                raise ConfigError(
                    f"Tool {name!r} belongs to service {known.owner!r}, so {service!r} cannot "
                    f"serve it. Rename the tool; or, for a replica, pass --service {known.owner}; "
                    f"or stop that service and run `toolbus tools remove {name}`."
                )

    async def announce(self, service: str, entries: Sequence[ToolEntry]) -> None:
        ours = {entry.definition.name: entry for entry in entries}
        self.check_free(service, ours)
        await self.write({n: entry for n, entry in ours.items() if self.entries.get(n) != entry})
        # Another service may have got in first. Compaction keeps a name's last record, so the
        # winner's has to be written again behind ours.
        winners = {name: self.entries.get(name) for name in ours}
        if lost := {n: entry for n, entry in winners.items() if entry and entry.owner != service}:
            await self.write({**lost})
            self.check_free(service, ours)

    async def remove(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self.entries:
                hint = suggest(name, list(self.entries))
                raise NotFound(f"There is no tool named {name[:200]!r} in the catalog. {hint}")
        await self.write(dict.fromkeys(names))
