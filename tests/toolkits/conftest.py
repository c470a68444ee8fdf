import json
from contextlib import asynccontextmanager

import pytest

from toolbus.testing import ScriptedModel, call


class Desk:
    """Makes calls through the whole runtime, each in a new conversation."""

    def __init__(self, client, model):
        self.client, self._model = client, model

    async def submit(self, tool, /, **arguments):
        return await self.client.submit(
            "agent", json.dumps([tool, arguments]), context={"user": "Ada"}
        )

    async def call(self, tool, /, **arguments):
        """What the model is told."""
        result = await (await self.submit(tool, **arguments)).result()
        assert result.status == "completed", result.message
        return self._model.requests[-1].results[0]

    async def tools(self):
        await self.call("nothing")
        return self._model.requests[-1].tools


@pytest.fixture
def desk(runtime):
    def obey(seen):
        tool, arguments = json.loads(seen.input)
        return call(tool, **arguments)

    @asynccontextmanager
    async def open_desk(*served, **options):
        model = ScriptedModel(obey, "Done.")
        async with runtime(model, *served, **options) as client:
            yield Desk(client, model)

    return open_desk
