"""Records the traces in `summaries/`: real frameworks that summarise a history or write a title.

    uv run --no-project tests/conversations/record_summaries.py STACK

Each file is one conversation: the agent looks a disk up, is thanked, and is twice asked to wipe it.
"""
# /// script
# dependencies = [
#     "langchain", "langchain-openai", "openai-agents", "pydantic-ai-slim[openai]",
#     "opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-common",
#     "openinference-instrumentation-langchain", "openinference-instrumentation-openai-agents",
#     "opentelemetry-instrumentation-genai-langchain", "opentelemetry-instrumentation-genai-openai",
#     "opentelemetry-instrumentation-genai-openai-agents",
# ]
# ///

import sys
from pathlib import Path

from record_approvals import STACKS, call_of, look_up, record, wipe

TURNS = {  # The user's message, and the tool that the model then calls.
    "What is on disk sda1?": "look_up",
    "Thanks.": None,
    "Please wipe it.": "wipe",
    "Wipe it once more.": "wipe",
}
ANSWER = "That is settled."
ASIDE = "Disk sda1 is a spare one, and the user has been asking about it."
SUMMARISE = "Summarize this conversation, omitting small talk and unrelated topics."
TITLE, SPANISH_TITLE = "Write a title for this chat: {}", "Dame un nombre corto para este chat: {}"


def reply(request):
    last = request["messages"][-1]
    if not request.get("tools"):
        return {"content": ASIDE}
    tool = TURNS.get(last["content"]) if last["role"] == "user" else None
    return call_of(tool) if tool else {"content": ANSWER}


def langgraph(way):
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware, after_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    model = ChatOpenAI(model="scripted")

    @after_agent
    def generate_title(state, _):
        model.invoke(SPANISH_TITLE.format(state["messages"][0].content))

    summarise = SummarizationMiddleware(model, trigger=("messages", 5), keep=("messages", 3))
    middleware = [summarise if way == "summary" else generate_title]
    agent = create_agent(model, [look_up, wipe], middleware=middleware, checkpointer=InMemorySaver(), name="ops")
    for words in TURNS:
        agent.invoke({"messages": [("user", words)]}, {"configurable": {"thread_id": way}})


def pydantic_ai(way):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import ProcessHistory

    Agent.instrument_all()
    helper = Agent("openai-chat:scripted", name="helper", instructions=SUMMARISE)

    async def summarise(messages):
        """As in PydanticAI's guide to message history."""
        if len(messages) < 5 or messages[-1].parts[0].part_kind != "user-prompt":
            return messages
        return [*(await helper.run(message_history=messages[:-2])).new_messages(), messages[-1]]

    capabilities = [ProcessHistory(summarise)] if way == "summary" else []
    agent, messages = Agent("openai-chat:scripted", name="ops", tools=[look_up, wipe], capabilities=capabilities), []
    for words in TURNS:
        messages = agent.run_sync(words, message_history=messages, conversation_id=way).all_messages()
        if way == "title":
            Agent("openai-chat:scripted").run_sync(TITLE.format(words), conversation_id=way)


def openai_agents(way):
    import agents
    from openinference.instrumentation import using_session

    agents.set_default_openai_api("chat_completions")
    agent = agents.Agent(name="ops", model="scripted", tools=list(map(agents.function_tool, (look_up, wipe))))
    helper, items = agents.Agent(name="helper", model="scripted", instructions=SUMMARISE), []
    for words in TURNS:
        with using_session(way), agents.trace("ops", group_id=way):
            if way == "summary" and len(items) > 4:
                summary = agents.Runner.run_sync(helper, str(items)).final_output
                items = [
                    {"role": "user", "content": "Summarize the conversation we had so far."},
                    {"role": "assistant", "content": summary},
                ]
            items = agents.Runner.run_sync(agent, [*items, {"role": "user", "content": words}]).to_input_list()
            if way == "title":
                agents.Runner.run_sync(agents.Agent(name="namer", model="scripted"), TITLE.format(words))


if __name__ == "__main__":
    converse, _, instrumentors = STACKS[stack := sys.argv[1]]
    folder = Path(__file__).parent / "summaries"
    record(stack, globals()[converse.__name__], ("summary", "title"), instrumentors, reply, folder)
