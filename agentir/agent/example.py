"""A made-up episode to show a small model, which copies a pattern better than it follows instructions."""

from agentir.agent.dialects import Dialect, Turn
from agentir.protocols import Message
from agentir.records import Hit, ToolCall
from agentir.settings import ToolSet

_EPISODES = [
    (
        "Which river flows through the town where Kelmere Shipworks is?",
        [
            (
                "I need to find where Kelmere Shipworks is.",
                "Kelmere Shipworks",
                "It is a shipyard in the town of Osdale.",
            ),
            ("It is in Osdale. I need to find the river of Osdale.", "Osdale", "Osdale is a town on the River Wen."),
        ],
        ("Osdale is on the River Wen.", "River Wen"),
    ),
    (
        "In what year was the Torfell Lighthouse built?",
        [("I need to find when it was built.", "Torfell Lighthouse", "The lighthouse was built in 1871.")],
        ("It was built in 1871.", "1871"),
    ),
]


def example_messages(dialect: Dialect, tools: ToolSet) -> list[Message]:
    messages: list[Message] = []
    for question, searches, conclusion in _EPISODES:
        messages.append({"role": "user", "content": question})
        for reasoning, query, found in searches:
            name, arguments, output = _call(dialect, tools, query, found)
            calls = [ToolCall(f"example_{len(messages)}", name, arguments)]
            messages.append(dialect.assistant(Turn(dialect.write_search(reasoning, query), reasoning, calls, "")))
            messages += dialect.results(calls, [output])
        messages.append({"role": "assistant", "content": dialect.write_answer(*conclusion)})
    return messages


def _call(dialect: Dialect, tools: ToolSet, query: str, found: str) -> tuple[str, dict[str, str], str]:
    path = f"{query.replace(' ', '_')}.txt"
    return {
        "search": ("search", {"query": query}, dialect.show_hits(query, [Hit("example", None, query, found)])),
        "grep": ("grep", {"pattern": query}, f"{path}:3:{found}"),
        "shell": ("bash", {"command": f"rg -i '{query}'"}, f"{path}:{found}"),
        "pull": ("pull", {"query": query}, f"Pulled 100 new files. The best:\n{path}: {found}"),
    }[tools]
