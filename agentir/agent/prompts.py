"""What an agent is asked to do. A dialect adds how to call tools and mark the answer."""

from agentir.settings import AgentSettings

_TOOL_SETS = {
    "search": "You answer questions by searching a corpus. Think before each search, and search as often as you need.",
    "shell": "You answer questions from a corpus of text files in your working directory. Do not use the web. "
    "Think before each command. Search with rg, narrow with pipes, and read only the lines that you need.",
    "grep": "You answer questions from a corpus of text files. Think before each call. "
    "Grep for rare words or exact phrases, then read the files that look right.",
    "pull": "You answer questions from a corpus. Your folder starts empty: pull documents into it with a query, "
    "then grep and read there. Think before each call, and pull again when something is missing.",
}
_RANK = (
    "Your task is to find the documents that are relevant to the user's query. Try several different searches. "
    "Your final answer is a list of at most 20 {names}, best first, one to a line."
)


def task_prompt(config: AgentSettings) -> str:
    names = "docids" if config.tools == "search" else "file paths"
    return _TOOL_SETS[config.tools] + (f" {_RANK.format(names=names)}" if config.task == "rank" else "")
