import pytest

from tests.cli.checks import DESK, assert_refused, items
from tests.support.processes import toolbus
from toolbus import Agent
from toolbus.agent import spec_of
from toolbus.toolkits.lint import Subject, lint
from toolbus.wire.tools import ToolDefinition

GOOD = "Call before quoting. Returns the units in stock."
TEXT = {"type": "string", "description": "A product's code."}


def subject(name="stock_level", description=GOOD, gated=False, **properties):
    schema = {"type": "object", "properties": properties or {"sku": TEXT}}
    return Subject(ToolDefinition(name=name, description=description, input_schema=schema), gated)


def agent(**options):
    return spec_of(Agent("desk", model="anthropic:any", tools=["*"], **options))


MANY = [subject(f"shop_{n}", f"Call if {n}a. Returns {n + 100} {n + 200}.") for n in range(21)]


@pytest.mark.parametrize(
    ("tools", "agents", "rules"),
    [
        ([subject()], [], []),
        ([subject(description="Returns the units in stock.")], [], ["when"]),
        ([subject(description="Call before quoting.")], [], ["returns"]),
        ([subject(description=f"{GOOD} You MUST call it.")], [], ["shouting"]),
        ([subject(description=f"{GOOD} As JSON, by SKU.")], [], []),
        ([subject(sku={"type": "string"})], [], ["undescribed"]),
        ([subject(**dict.fromkeys("abcdefgh", TEXT))], [], ["arguments"]),
        ([subject("lookup"), subject("get_it", "Returns x if y.")], [], ["prefix"] * 2),
        ([subject("mail_send")], [], ["approval"]),
        ([subject("crm_tidy", f"Deletes old rows. {GOOD}")], [], ["approval"]),
        ([subject("mail_send", gated=True)], [], []),
        ([subject("mail_send")], [agent(approval=["mail_*"])], []),
        ([subject("bank_get_refund")], [], []),
        ([subject(extra={"type": "object", "description": "Anything."})], [], ["strict"]),
        ([subject(), subject("stock_levels")], [], ["duplicate"]),
        (MANY, [agent()], ["crowded"]),
        (MANY, [agent(tool_search=True)], []),
    ],
)
def test_each_rule(tools, agents, rules):
    assert [finding.rule for finding in lint(tools, agents)] == rules


def test_the_command_says_how_to_fix_an_app_or_a_catalog(tmp_path):
    assert toolbus("tools", "lint", "toolbus.demo.shop").stdout == "No findings.\n"
    done = toolbus("tools", "lint", DESK, "--ignore", "Prefix")
    assert done.returncode == 1 and "prefix" not in done.stdout
    assert (
        'echo\n  when: The description does not say when to call it. Add "Call when' in done.stdout
    )
    assert_refused(toolbus("tools", "lint", DESK, "--ignore", "x"), 2, "There is no rule")

    bus = {"TOOLBUS_BUS": f"sqlite:///{tmp_path}/bus.db"}
    toolbus("demo", "Hello.", "--namespace", "toolbus", env=bus)
    assert items(toolbus("tools", "lint", "--json", env=bus)) == []
