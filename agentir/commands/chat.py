"""The chat models that a config describes."""

from pathlib import Path

from agentir.config import Config
from agentir.llm.client import OpenAIChat
from agentir.llm.prompter import Prompter
from agentir.llm.usage import MeteredModel, Role, UsageMeter
from agentir.protocols import ChatModel


class ChatModels:
    """The agent, helper and judge of one command. With a folder, their totals and cached replies are kept there."""

    def __init__(self, config: Config, folder: Path | None = None) -> None:
        self.config = config
        self.meter = UsageMeter(config.agent.token_budget, folder / "usage.json" if folder else None)
        self._replies = folder / "replies" if folder else None

    def model(self, role: Role) -> ChatModel:
        return MeteredModel(OpenAIChat(self.config.chat_settings(role)), self.meter, role)

    def prompter(self, role: Role) -> Prompter:
        identity = self.config.chat_settings(role).identity
        return Prompter(self.model(role), self.config.rank.attempts, identity, self._replies)
