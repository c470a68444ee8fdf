"""Gathering the tools that `tools lint` looks at, and printing what it finds."""

from collections.abc import Sequence
from itertools import groupby

from toolbus.agent import spec_of, tool_objects
from toolbus.app import App, distinct_tools
from toolbus.catalog import AgentCatalog, ToolCatalog
from toolbus.cli.output import one_line, print_json
from toolbus.cli.process import existing_deployment
from toolbus.errors import ConfigError
from toolbus.toolkits.code.kit import CodeMode
from toolbus.toolkits.lint import Finding, Subject, lint
from toolbus.tools import Tool


async def lint_app(app: App) -> list[Finding]:
    tools: dict[str, Tool] = {}

    async def note(announced: Sequence[Tool]) -> None:
        tools.update({tool.name: tool for tool in announced})

    for each in distinct_tools([*app.tools, *tool_objects(app.agents)]):
        if isinstance(each, Tool):
            await note([each])
        elif not isinstance(each, CodeMode):
            async with each.serve(note):
                continue
    if not tools:
        raise ConfigError("There are no tools to look at. Give the APP that defines them.")
    subjects = [Subject(each.definition, each.is_gated) for each in tools.values()]
    return lint(subjects, list(map(spec_of, app.agents)))


async def lint_catalog(url: str, namespace: str) -> list[Finding]:
    async with (
        existing_deployment(url, namespace) as found,
        ToolCatalog(found.bus) as tools,
        AgentCatalog(found.bus) as agents,
    ):
        subjects = [Subject(each.definition, each.gated) for each in tools.entries.values()]
        return lint(subjects, list(agents.entries.values()))


def print_findings(findings: Sequence[Finding], *, as_json: bool) -> None:
    if as_json:
        print_json({"items": [finding._asdict() for finding in findings]})
        return
    ordered = sorted(findings, key=lambda finding: finding.subject)
    for subject, group in groupby(ordered, key=lambda finding: finding.subject):
        print(one_line(subject, 140))
        for finding in group:
            print(f"  {finding.rule}: {one_line(f'{finding.problem} {finding.fix}', 600)}")
    print(f"Findings: {len(findings)}." if findings else "No findings.")
